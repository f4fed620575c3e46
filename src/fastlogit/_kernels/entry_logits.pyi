from fastlogit._typing import Array, Floats

def entry_logits(
    entries: tuple[Array, Array, Array],
    coef: Floats,
    intercept: Floats,
    center: Floats,
    is_centred: bool = False,
) -> Floats: ...
