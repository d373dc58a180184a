"""`linear`: the product of activations and a quantized weight."""

from typing import Any

from mixgemm.call import check_call
from mixgemm.cpu import product as cpu_product


def linear(*arguments: Any, **options: Any) -> Any:
    return cpu_product.run(check_call(*arguments, **options))
