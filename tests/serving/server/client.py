"""A real tritonclient, in the server's environment. Answers each pickled call on its input."""

import pickle
import sys

import tritonclient.http as http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

client = http.InferenceServerClient(sys.argv[1], concurrency=32)


def infer(model, feeds):
    """All at once, as so many clients would."""
    pending = []
    for feed in feeds:
        inputs = [
            http.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            for name, array in feed.items()
        ]
        pending.append(client.async_infer(model, inputs))
    results = [each.get_result() for each in pending]
    return [{x["name"]: each.as_numpy(x["name"]) for x in each.get_response()["outputs"]} for each in results]


while sys.stdin.buffer.peek(1):
    method, arguments = pickle.load(sys.stdin.buffer)
    try:
        reply = (infer if method == "infer" else getattr(client, method))(*arguments), None
    except (InferenceServerException, OSError) as error:
        reply = None, str(error)
    pickle.dump(reply, sys.stdout.buffer, protocol=4)
    sys.stdout.buffer.flush()
