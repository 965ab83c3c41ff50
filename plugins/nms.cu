// NMS over decoded boxes [batch, BOXES, 4] and scores [batch, BOXES, CLASSES].
// harness/tasks/boxes/nms.py defines the result.
#include "scores.cuh"
#include "select.cuh"

KERNEL(scan, SCAN_THREADS) { offer_scores(buffers.workspace<Workspace>(), buffers.input(1, SCORES)); }

KERNEL(select_boxes, SELECT_THREADS) {
    const Input* corners = buffers.input(0, 4ull * BOXES);
    auto box_at = [&](size_t i) { return make_float4(corners[4 * i], corners[4 * i + 1], corners[4 * i + 2], corners[4 * i + 3]); };
    write_detections(buffers, select_detections(buffers.workspace<Workspace>(), box_at));
}
