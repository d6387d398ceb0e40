"""The expressions of random programs, as templates for each kind of value.

| Kind   | Value                                                       |
| rows   | A matrix as wide as the input `x`, with at least one row    |
| row    | A vector as wide as `x`                                     |
| line   | A vector with at least one element, such as the input `y`   |
| scalar | A tensor with no dimensions                                 |
| total  | A Python number, or a scalar once one has been added to it  |
| size   | A small Python integer of at least 1                        |
| int, float, test | Python's own. A test may also be a boolean scalar. |

In a template, `{row}` is any expression of that kind, and `{ROW}` is one variable of that kind, the
same wherever it appears. The kinds of `WORDS` are literals. Nothing here rounds, given small
multiples of a power of two.
"""

WORDS = {
    "small": ["1", "2", "2", "3"],
    "step": ["2", "2", "3", "4"],
    "bound": ["1", "2", "3", "4", "5", "6"],
    "level": ["-2", "-1", "-0.5", "0", "0", "0", "0.5", "1", "2"],
    "factor": ["2", "0.5", "-1", "3", "1.5"],
    "compare": ["<", "<=", ">", ">", ">="],
    "sign": ["+", "+", "-"],
}

# These give a tensor that shares its memory with no other.
FRESH = {
    "rows": [
        "{rows} {sign} {row}",
        "{rows} * {factor}",
        "{rows} {sign} {number}",
        "torch.relu({rows})",
        "{rows}.clamp(-2, 2)",
        "{rows}.flip(0)",
        "{rows}.cumsum(0)",
        "torch.roll({rows}, 1, 0)",
        "torch.where({ROWS} > {level}, {ROWS}, {row})",
        "{ROWS} + torch.arange(len({ROWS})).unsqueeze(1)",
        "{line}[:, None] + {row}",
    ],
    "row": [
        "{row} {sign} {row}",
        "{row} {sign} {row}",
        "{row} * {factor}",
        "{row} {sign} {number}",
        "{row} {sign} {number}",
        "torch.maximum({row}, {row})",
        "F.relu({row})",
        "{row}.abs()",
        "({row} * {row}).clamp(-4, 4)",
        "torch.floor({row} / 2)",
        "{rows}.sum(0)",
        "{rows}.amax(0)",
        "{rows}.min(dim=0).values",
    ],
    "line": [
        "{line} * {factor}",
        "{line} {sign} {number}",
        "{line}.abs()",
        "{line}.flip(0)",
        "{rows}.sum(1)",
        "torch.sort({line}).values",
        "torch.arange({size}, dtype=torch.float32)",
    ],
}

OTHERS = {
    "rows": [
        "{rows}[:{size}]",
        "{rows}[-{bound}:]",
        "{rows}[::2]",
        "{rows} if {test} else {rows}",
    ],
    "row": [
        "{rows}[0]",
        "{rows}[-1]",
        "{ROWS}[len({ROWS}) // 2]",
        "{ROWS}[{int} % {ROWS}.shape[0]]",
        "{row} if {test} else {row}",
    ],
    "line": ["{rows}[:, 0]", "{line}[:{size}]", "{line}[-{bound}:]"],
    "scalar": [
        "{row}.sum()",
        "{row}.sum()",
        "{row}[0]",
        "{row}.max() + {ROW}.min()",
        "{rows}.sum()",
        "{rows}[0, -1]",
        "{line}.sum()",
        "{line}[0]",
        "{line}[-1]",
        "{line}.max()",
    ],
    "size": [
        "({size} + 1) // 2",
        "min({size}, {bound})",
        "max({size} - {small}, 1)",
        "max({size}, {size})",
        "math.ceil({size} / {step})",
        "int({size} / 2) + 1",
        "int(math.sqrt({size}))",
        "round({size} * 0.75)",
        "int(np.ceil({size} / {step}))",
        "int(math.log2({size})) + 1",
    ],
    "int": [
        "{size}",
        "{size}",
        "{int} {sign} {size}",
        "{int} % {step}",
        "{int} // 2",
        "-{size} % {step}",
        "abs({size} - {size})",
        "floor({size} * 0.4)",
        "int({scalar})",
        "int(({line} > {level}).sum())",
        "({row} > {level}).sum().item()",
        "{small} if {test} else 0",
    ],
    "float": [
        "float({size})",
        "{size} / 2",
        "{int} * 0.25",
        "{scalar}.item()",
        "float({scalar})",
        "max({float}, {level})",
        "float(np.floor(np.sqrt({size})))",
    ],
    "number": ["{int}", "{int}", "{float}", "{scalar}", "{TOTAL}", "{small}"],
    "test": [
        *["{size_test}", "{data_test}"] * 4,
        "{test} and {test}",
        "{test} or {test}",
        "not {test}",
    ],
    "size_test": [
        "{size} {compare} {step}",
        "{length} {compare} {step}",
        "{length} > {bound}",
        "{length} == {bound}",
        "{length} != 1",
        "{length} % {step} == 0",
        "{length} % 2",
        "{ROWS}.shape[0] {compare} len({LINE})",
        "{small} < {length} <= 6",
        "{length} in (1, 2, 4)",
        "{ROWS}.numel() > 12",
        "math.sqrt({length}) > 1.9",
        "{INT} {compare} {small}",
        "{INT} % 2 == 0",
    ],
    "data_test": [
        *["{scalar} {compare} {level}"] * 4,
        "{scalar} {compare} {scalar}",
        "{scalar}.item() {compare} {level}",
        "({row} > 1).any()",
        "torch.all({row} > -1.5)",
        "({line} < {level}).any()",
        "bool(({line} >= -1).all())",
        "({rows} > 0).sum() > {bound}",
        "{ROW}.abs().max() > 2",
        "{TOTAL} {compare} {level}",
        "{FLOAT} {compare} {level}",
        "{TEST}",
    ],
    "length": ["{ROWS}.shape[0]", "{ROWS}.size(0)", "len({ROWS})", "len({LINE})", "{LINE}.numel()"],
    # These hold for most inputs.
    "usual": [
        "{length} < 8",
        "{length} != 7",
        "{length} > 1",
        "{scalar} > -9",
        "{row}.max() < 6",
        "({line} > -3).all()",
        "torch.isfinite({rows}).all()",
        "{length} <= 5 or {scalar} > -1",
    ],
}

# What ends a recursion, for the kinds of which there may be no variable.
LEAVES = {
    "scalar": ["{ROW}.sum()", "{ROW}[0]", "{LINE}.sum()", "{LINE}[-1]"],
    "size": ["{length}", "{length}", "{SIZE}"],
    "int": ["{length}", "{INT}", "{INT}", "{INT}"],
    "float": ["{length} / 2", "{FLOAT}", "{FLOAT}"],
    "test": ["{size_test}", "{data_test}"],
    "rows": ["{ROWS}"],
    "row": ["{ROW}"],
    "line": ["{LINE}"],
}

# These need the width to be static.
WITH_WEIGHTS = {
    "rows": ["self.linear({rows})", "{rows} + self.offset"],
    "row": ["self.linear({row})", "self.linear({row}).clamp(-3, 3)", "{row} * self.offset"],
}

# These round, so they come last, where no branch depends on them.
ROUNDING = [
    "{value} / math.sqrt({length})",
    "{value} / np.sqrt({length})",
    "{value} * {length} ** -0.5",
    "{value} / {length}",
    "{value} * math.log({length} + 1)",
]
