// The C++ plugin host. It knows no kernel: it launches the compiled plugin that an ONNX node or an engine carries.
// Loading the library registers the plugins. IPluginV2DynamicExt is the one interface that TensorRT 8.6, 10
// and 11 all have.
#include <NvInferRuntime.h>

#include <cstdio>
#include <memory>

#include "compiled_plugin.h"

#ifdef EXPECTED_MAJOR
static_assert(NV_TENSORRT_MAJOR == EXPECTED_MAJOR && NV_TENSORRT_MINOR == EXPECTED_MINOR,
              "these headers are not those of the TensorRT that Python imports");
#endif

namespace harness {
namespace {

using namespace nvinfer1;

constexpr const char* VERSION = "harness.1";

// TensorRT's callbacks must not throw.
template <class Result, class Work>
Result guarded(Result on_failure, Work work) noexcept {
    try {
        return work();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "harness plugin: %s\n", error.what());
        return on_failure;
    }
}

class Plugin final : public IPluginV2DynamicExt {
public:
    Plugin(const char* type, std::shared_ptr<CompiledPlugin> compiled) : type(type), compiled(std::move(compiled)) {}

    const char* getPluginType() const noexcept override { return type; }
    const char* getPluginVersion() const noexcept override { return VERSION; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(const char*) noexcept override {}
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }
    IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Plugin(type, compiled); }
    size_t getSerializationSize() const noexcept override { return 4 * compiled->words.size(); }
    void serialize(void* buffer) const noexcept override { std::memcpy(buffer, compiled->words.data(), getSerializationSize()); }
    int32_t getNbOutputs() const noexcept override { return int32_t(compiled->outputs.size()); }
    void configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*, int32_t) noexcept override {}

    DataType getOutputDataType(int32_t index, const DataType*, int32_t) const noexcept override {
        return DataType(compiled->outputs[index].type % 256);
    }

    DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t, IExprBuilder& builder) noexcept override {
        DimsExprs shape{};
        shape.d[shape.nbDims++] = inputs[0].d[0];
        for (int32_t size : compiled->outputs[index].shape) shape.d[shape.nbDims++] = builder.constant(size);
        return shape;
    }

    bool supportsFormatCombination(int32_t index, const PluginTensorDesc* tensors, int32_t inputs, int32_t) noexcept override {
        if (size_t(inputs) != compiled->input_types.size()) return false;
        const int32_t wanted = index < inputs ? compiled->input_types[index] : compiled->outputs[index - inputs].type;
        return tensors[index].format == TensorFormat(wanted / 256) && tensors[index].type == DataType(wanted % 256);
    }

    size_t getWorkspaceSize(const PluginTensorDesc* inputs, int32_t, const PluginTensorDesc*, int32_t) const noexcept override {
        return inputs[0].dims.d[0] * compiled->workspace_bytes;
    }

    int32_t enqueue(const PluginTensorDesc* shapes, const PluginTensorDesc*, const void* const* inputs, void* const* outputs,
                    void* workspace, cudaStream_t stream) noexcept override {
        return guarded(1, [&] {
            std::vector<const void*> pointers(inputs, inputs + compiled->input_types.size());
            pointers.insert(pointers.end(), outputs, outputs + compiled->outputs.size());
            pointers.push_back(workspace);
            compiled->enqueue(pointers.data(), unsigned(shapes[0].dims.d[0]), stream);
            return 0;
        });
    }

private:
    const char* type;
    std::shared_ptr<CompiledPlugin> compiled;
};

class Creator final : public IPluginCreator {
public:
    Creator(const char* name) : name(name) {
        fields.nbFields = 1;
        fields.fields = &field;
        getPluginRegistry()->registerCreator(*this, "");
    }

    const char* getPluginName() const noexcept override { return name; }
    const char* getPluginVersion() const noexcept override { return VERSION; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(const char*) noexcept override {}
    const PluginFieldCollection* getFieldNames() noexcept override { return &fields; }

    IPluginV2* createPlugin(const char* layer, const PluginFieldCollection* given) noexcept override {
        if (given->nbFields != 1 || given->fields[0].type != field.type) return nullptr;
        return deserializePlugin(layer, given->fields[0].data, 4 * size_t(given->fields[0].length));
    }

    IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
        return guarded<IPluginV2*>(nullptr, [&] { return new Plugin(name, std::make_shared<CompiledPlugin>(data, size)); });
    }

private:
    const char* name;
    PluginField field{"recipe", nullptr, PluginFieldType::kINT32, 0};
    PluginFieldCollection fields{};
};

Creator creators[] = {{"YoloDecode"}, {"NMS"}, {"DetectionPostProcess"}, {"TableDecode"}, {"LevelDecode"}, {"Stem"},
                      {"Masks"}, {"Keypoints"}};

}  // namespace
}  // namespace harness
