from trtbuild.graph import Constant, Node, absorb
from trtbuild.rewrite.context import Context


def fold_into_gemm(context: Context) -> None:
    """Join a product of two matrices, the second a constant, and the bias added to it into one Gemm."""
    for product in context.nodes("MatMul", "Gemm"):
        add = context.sole_consumer(product.outputs[0])
        if add is None or not add.is_op("Add") or add.owner is not product.owner:
            continue
        bias = add.inputs[add.inputs[0] is product.outputs[0]]
        if isinstance(bias, Constant) and _takes(context, product, bias):
            absorb(add, product.outputs[0])
            if len(product.inputs) > 2:
                product.inputs.pop()
            product.op = "Gemm"
            product.attrs.pop("beta", None)
            product.inputs.append(bias)
            context.changed([product, add], "a Gemm adds the bias itself")


def _takes(context: Context, product: Node, bias: Constant) -> bool:
    weight = product.inputs[1]
    if not isinstance(weight, Constant) or len(weight.shape) != 2 or product.input(2) is not None:
        return False
    columns = weight.shape[0 if product.attrs.get("transB") else 1]
    if weight.dtype.kind != "f" or bias.dtype != weight.dtype or bias.shape not in ((columns,), (1, columns)):
        return False
    return product.op == "Gemm" or context.shapes.rank(product.inputs[0]) == 2
