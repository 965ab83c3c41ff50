// A plugin as data: its types, shapes, launches and cubin. harness/cuda/compiled_plugin.py writes the format.
#pragma once
#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace harness {

// The driver is looked up at run time, so the library links against nothing but TensorRT.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = driver ? dlsym(driver, name) : nullptr;
    const int status = function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
    if (status != 0) throw std::runtime_error(std::string(name) + " failed with status " + std::to_string(status));
}

class CompiledPlugin {
public:
    struct Output {
        int32_t type;
        std::vector<int32_t> shape;
    };

    std::vector<int32_t> words, input_types;
    std::vector<Output> outputs;
    size_t workspace_bytes;

    CompiledPlugin(const void* data, size_t size) : words(size / 4) {
        if (!words.empty()) std::memcpy(words.data(), data, 4 * words.size());
        if (next() != MAGIC) throw std::runtime_error("the plugin was written by another version of harness");
        workspace_bytes = size_t(next()) * 256;
        input_types = list();
        for (int32_t left = next(); left > 0; --left) outputs.push_back({next(), list()});
        for (int32_t left = next(); left > 0; --left) {
            const std::vector<int32_t> name = list();
            launches.push_back({{name.begin(), name.end()}, unsigned(next()), unsigned(next()), nullptr});
        }
        cubin = list();
    }

    ~CompiledPlugin() {
        try {
            if (module) call_driver("cuModuleUnload", module);
        } catch (const std::exception&) {  // At exit the context may already be gone.
        }
    }

    // `pointers` are the inputs, the outputs and the workspace.
    void enqueue(const void** pointers, unsigned batch, void* stream) {
        {
            const std::lock_guard<std::mutex> lock(loading);
            if (!module) call_driver("cuModuleLoadData", &module, cubin.data());
            for (Launch& launch : launches)
                if (!launch.function) call_driver("cuModuleGetFunction", &launch.function, module, launch.kernel.c_str());
        }
        void* arguments[] = {pointers};
        for (const Launch& launch : launches)
            call_driver("cuLaunchKernel", launch.function, launch.blocks, batch, 1u, launch.threads, 1u, 1u, 0u, stream,
                        &arguments[0], static_cast<void**>(nullptr));
    }

private:
    struct Launch {
        std::string kernel;
        unsigned blocks, threads;
        void* function;
    };

    static constexpr int32_t MAGIC = 0x31505248;  // "HRP1"
    std::vector<Launch> launches;
    std::vector<int32_t> cubin;
    size_t position = 0;
    std::mutex loading;
    void* module = nullptr;

    int32_t next() {
        if (position == words.size()) throw std::runtime_error("the compiled plugin is cut short");
        return words[position++];
    }

    std::vector<int32_t> list() {
        std::vector<int32_t> items;
        for (int32_t left = next(); left > 0; --left) items.push_back(next());
        return items;
    }
};

}  // namespace harness
