// Hands the boxes of an engine built with `postprocess.detections` to nvinfer.
#include <cstdint>
#include <cstring>
#include <vector>

#include "nvdsinfer_custom_impl.h"

template <typename T>
static const T *find(const std::vector<NvDsInferLayerInfo> &layers, const char *name) {
    for (const auto &layer : layers)
        if (std::strcmp(layer.layerName, name) == 0) return static_cast<const T *>(layer.buffer);
    return nullptr;
}

extern "C" bool NvDsInferParseDetections(const std::vector<NvDsInferLayerInfo> &layers,
                                         const NvDsInferNetworkInfo &,
                                         const NvDsInferParseDetectionParams &params,
                                         std::vector<NvDsInferObjectDetectionInfo> &objects) {
    const auto *count = find<int32_t>(layers, "num_dets");
    const auto *boxes = find<float>(layers, "det_boxes");
    const auto *scores = find<float>(layers, "det_scores");
    const auto *classes = find<int32_t>(layers, "det_classes");
    if (!count || !boxes || !scores || !classes) return false;
    for (int32_t row = 0; row < *count; ++row) {
        if (static_cast<unsigned>(classes[row]) >= params.numClassesConfigured) continue;
        const float *box = boxes + 4 * row;
        NvDsInferObjectDetectionInfo object{};
        object.classId = classes[row];
        object.detectionConfidence = scores[row];
        object.left = box[0];
        object.top = box[1];
        object.width = box[2] - box[0];
        object.height = box[3] - box[1];
        objects.push_back(object);
    }
    return true;
}

CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(NvDsInferParseDetections);
