"""Whether TensorRT-RTX builds a source by itself. Runs in a child, since the builder may crash."""

import functools


@functools.cache
def _builder():
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    return trt, logger, trt.Builder(logger)


def builds(model: bytes, profile: dict) -> bool:
    trt, logger, builder = _builder()
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        return False
    sizes = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            sizes.set_shape(tensor.name, *profile[tensor.name].values())
    return (
        config.add_optimization_profile(sizes) >= 0
        and builder.build_serialized_network(network, config) is not None
    )
