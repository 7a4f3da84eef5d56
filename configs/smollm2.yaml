# A small language model with its KV cache. examples/generate_text.py runs the engine.
model: hf://HuggingFaceTB/SmolLM2-135M
dims: {batch: 1, sequence: [1, 32, 256]}
precision: fp16
