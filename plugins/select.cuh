// Exact greedy NMS by one block for each image, shared by all plugins. harness/tasks/boxes/nms.py defines it.
//
// Only the best candidates can reach the output, so the block takes the best thousand or so, walks those in
// order, and comes back for more until the output is full or none are left.
//
// The host sets CLASS_LIMIT and CANDIDATE_LIMIT (0 for none), and SHORTLISTED if shortlist.cuh's kernels have run.
#pragma once
#include "shortlist.cuh"

// The boxes accepted so far, best first. If they fit in shared memory they are also listed by bucket, a
// hash of the group, so that a candidate meets few boxes of other groups.
constexpr bool SHARED_KEPT = MAX_DETECTIONS <= 512;
constexpr int SHARED_ROWS = SHARED_KEPT ? MAX_DETECTIONS : 1;
constexpr int BUCKETS = CLASS_AGNOSTIC ? 1 : 16;

struct Buckets {
    int sizes[BUCKETS];
    unsigned short rows[BUCKETS][SHARED_ROWS];
};

struct Kept {
    float4* boxes;
    Key* keys;
    Buckets& buckets;
    int count;

    // Visit the rows of a group among entries first, first + step, ... of its bucket.
    template <class Visit>
    __device__ void for_each(int group, int first, int step, Visit visit) const {
        const int size = SHARED_KEPT ? buckets.sizes[group % BUCKETS] : count;
        for (int i = first; i < size; i += step) {
            const int row = SHARED_KEPT ? buckets.rows[group % BUCKETS][i] : i;
            if (group_of(keys[row]) == group) visit(row);
        }
    }

    __device__ void put(int row, float4 box, Key key) const {
        boxes[row] = box, keys[row] = key;
        const int bucket = group_of(key) % BUCKETS;
        if (SHARED_KEPT) buckets.rows[bucket][atomicAdd(&buckets.sizes[bucket], 1)] = row;
    }
};

// Run greedy NMS over a sorted chunk, of which each thread holds one candidate. It goes in tiles of 32, with
// a warp to test each candidate; then the warp that holds the tile settles which of them survive.
__device__ inline void walk_chunk(Key key, float4 box, int count, Kept& kept) {
    __shared__ float4 tile_boxes[WARP];
    __shared__ int tile_groups[WARP];  // -1 for no candidate.
    __shared__ int room[WARP];         // How many more of its group may be kept; 0 if this one is out.
    __shared__ unsigned rivals[WARP];  // Bit j: candidate j of the tile removes this one, if j survives.
    __shared__ int total;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int own_group = threadIdx.x < count && is_finite(box) ? group_of(key) : -1;
    if (warp == 0) tile_boxes[lane] = box, tile_groups[lane] = own_group;
    __syncthreads();

    for (int tile = 0; tile * WARP < count && kept.count < MAX_DETECTIONS; ++tile) {
        const float4 tested = tile_boxes[warp];
        const int group = tile_groups[warp];
        bool suppressed = group < 0;
        unsigned peers = 0;
        if (group >= 0)
            kept.for_each(group, lane, WARP, [&](int row) { suppressed |= overlaps(kept.boxes[row], tested), ++peers; });
        suppressed = __any_sync(ALL_LANES, suppressed);
        if (CLASS_LIMIT) peers = __shfl_sync(ALL_LANES, warp_prefix_sum(peers), WARP - 1);
        const bool beaten = !suppressed && lane < warp && tile_groups[lane] == group && overlaps(tile_boxes[lane], tested);
        const unsigned beaten_by = __ballot_sync(ALL_LANES, beaten);
        if (lane == 0) rivals[warp] = beaten_by, room[warp] = suppressed ? 0 : CLASS_LIMIT ? CLASS_LIMIT - peers : WARP;
        __syncthreads();

        if (warp == tile) {
            const unsigned earlier = (1u << lane) - 1, my_rivals = rivals[lane];
            const unsigned earlier_peers = CLASS_LIMIT ? __match_any_sync(ALL_LANES, own_group) & earlier : 0;
            const int my_room = room[lane];
            // A candidate depends only on earlier ones, so this has one fixed point: the greedy result.
            unsigned alive = 0, before;
            do {
                before = alive;
                alive = __ballot_sync(ALL_LANES, !(my_rivals & alive) && __popc(earlier_peers & alive) < my_room);
            } while (alive != before);
            const int row = kept.count + __popc(alive & earlier);
            if ((alive >> lane & 1) && row < MAX_DETECTIONS) kept.put(row, box, key);
            if (lane == 0) total = min(kept.count + __popc(alive), MAX_DETECTIONS);
        } else if (warp == tile + 1) {
            tile_boxes[lane] = box, tile_groups[lane] = own_group;
        }
        __syncthreads();
        kept.count = total;
    }
}

// Walk candidates, which must be worse than all that have been walked, until the output is full.
__device__ inline void walk(const Buffers& buffers, Pending pending, Kept& kept) {
    for (int round = 0, pruned = 0, walked = 0; pending.count && kept.count < MAX_DETECTIONS; ++round) {
        // Needing a third chunk means that most candidates are being suppressed. Deleting those in bulk
        // keeps the time from growing with the square of their number.
        if (!CANDIDATE_LIMIT && round >= 2 && pending.count > 2 * SELECT_THREADS) {
            prune(pending, [&](Key key) {
                const float4 box = box_at(buffers, box_of(key));
                bool out = !is_finite(box);
                int peers = 0;
                kept.for_each(group_of(key), 0, 1, [&](int row) {
                    out |= !out && row >= pruned && overlaps(kept.boxes[row], box), ++peers;
                });
                return !out && !(CLASS_LIMIT && peers == CLASS_LIMIT);
            });
            pruned = kept.count;
        }
        int count;
        const Key key = take_chunk(pending, count);
        if (CANDIDATE_LIMIT && walked + count >= CANDIDATE_LIMIT) count = CANDIDATE_LIMIT - walked, pending.count = 0;
        walked += count;
        walk_chunk(key, threadIdx.x < count ? box_at(buffers, box_of(key)) : float4{}, count, kept);
    }
}

// Choose among the workspace's candidates. Boxes that are not finite drop out.
__device__ inline Kept select_detections(const Buffers& buffers) {
    __shared__ float4 boxes[SHARED_ROWS];
    __shared__ Key keys[SHARED_ROWS];
    __shared__ Buckets buckets;
    if (threadIdx.x < BUCKETS) buckets.sizes[threadIdx.x] = 0;
    Workspace& work = buffers.workspace<Workspace>();
    Kept kept{SHARED_KEPT ? boxes : work.kept_boxes, SHARED_KEPT ? keys : work.kept_keys, buckets, 0};
    const Pending others = SHORTLISTED ? Pending{work.keys, work.count, work.shortlist.left, work.shortlist.ceiling}
                                       : all_pending(work.keys, work.count, work.count);
    Pending pending = SHORTLISTED ? thinned_out(work.shortlist) : others;
#pragma unroll 1
    for (int turn = 0; turn <= SHORTLISTED; ++turn, pending = others) walk(buffers, pending, kept);
    return kept;
}

// Write the outputs counts, boxes, scores, classes and perhaps rows, with zeros after the last detection.
__device__ inline void write_detections(const Buffers& buffers, const Kept& kept) {
    if (threadIdx.x == 0) *buffers.output<int>(0, 1) = kept.count;
    for (int row = threadIdx.x; row < MAX_DETECTIONS; row += SELECT_THREADS) {
        const bool used = row < kept.count;
        buffers.output<float4>(1, MAX_DETECTIONS)[row] = used ? kept.boxes[row] : float4{};
        buffers.output<float>(2, MAX_DETECTIONS)[row] = used ? score_of(kept.keys[row]) : 0;
        buffers.output<int>(3, MAX_DETECTIONS)[row] = used ? class_of(kept.keys[row]) : 0;
#if OUTPUTS > 4  // For carried.cuh.
        buffers.output<int>(4, MAX_DETECTIONS)[row] = used ? box_of(kept.keys[row]) : 0;
#endif
    }
}
