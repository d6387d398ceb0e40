"""The kinds of operator that are refused by name."""

import re

_KINDS = {
    "complex numbers are not supported": (
        r"_?fft_(?!.*(shift|freq)).*|i?stft|complex|polar|imag|view_as_(complex|real)(_copy)?|chalf"
    ),
    "sparse tensors are not supported": r".*sparse.*|_?to_dense|hspmm|sspaddmm",
    "matrix factorisations, and what is computed by them, are not supported": (
        r"_?(linalg_)?(cholesky.*|(slog|log)?det|eig.*|geqrf|householder_product|inv(erse|_ex)?"
        r"|ldl_.*|lstsq|lu(_.*)?|matrix_(exp|rank)|or[gm]qr|pinv(erse)?|qr|solve.*|svd.*"
        r"|tensor(inv|solve)|triangular_solve)"
    ),
    "gradients are not supported": r".*_backward(_.*)?",
}
RANDOM = "random sampling is not supported"


def refusal(name: str) -> str | None:
    """Why an operator is refused, by its name without namespace or overload."""
    return next((reason for reason, names in _KINDS.items() if re.fullmatch(names, name)), None)
