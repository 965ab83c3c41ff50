// NMS over decoded boxes [batch, BOXES, 4] and scores [batch, BOXES, CLASSES].
// harness/tasks/boxes/nms.py defines the result.
#define CORNERS_ARE_INPUT
#include "scores.cuh"
#include "select.cuh"

KERNEL(scan, SCAN_THREADS) { offer_scores(buffers.workspace<Workspace>(), buffers.input(1, SCORES)); }

KERNEL(select_boxes, SELECT_THREADS) { write_detections(buffers, select_detections(buffers)); }
