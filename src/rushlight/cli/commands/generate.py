"""`rushlight generate`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rushlight.cli.options import AsJson, ProgramPath, Threads, WeightsFile, read_text
from rushlight.cli.terminal import print_error, print_json
from rushlight.errors import ShapeError
from rushlight.report.wording import format_count, format_seconds

if TYPE_CHECKING:
    from rushlight.text.generation import Generation

# A terminal obeys these. Other characters that do not print, such as joiners, belong to the text.
_CONTROLS = {*range(0x20), *range(0x7F, 0xA0)} - {ord("\n"), ord("\t")}
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def command(
    model: ProgramPath,
    prompt: Annotated[
        str, typer.Argument(metavar="PROMPT", help="The text to continue, or - to read it in.")
    ],
    chat: Annotated[
        bool, typer.Option("--chat", help="Put the prompt in the model's chat template.")
    ] = False,
    max_new_tokens: Annotated[
        int, typer.Option("--max-new-tokens", metavar="N", help="The most tokens to generate.")
    ] = 256,
    temperature: Annotated[
        float, typer.Option("--temperature", metavar="T", help="0 takes the likeliest token.")
    ] = 0.0,
    top_p: Annotated[
        float, typer.Option("--top-p", metavar="P", help="The share of probability to draw from.")
    ] = 1.0,
    seed: Annotated[
        int | None, typer.Option("--seed", metavar="N", help="Makes the draws repeatable.")
    ] = None,
    threads: Threads = None,
    weights_file: WeightsFile = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt with a language model that was compiled from hf:ORG/NAME.

    The text streams to standard output, and the speed follows on standard error.

    \b
    Example:
      rushlight generate model.rush "Why is the sky blue?" --chat
    """
    import rushlight
    from rushlight.text.generation import Generation, Stop
    from rushlight.text.sampling import Sampler

    sampler = Sampler(temperature, top_p, seed)
    with rushlight.load(model, weights_file=weights_file, threads=threads) as loaded:
        text = read_text(prompt)
        generation = Generation(loaded, text, max_new_tokens, sampler, chat)
        pieces: list[str] = []
        full: ShapeError | None = None
        try:
            for piece in generation:
                pieces.append(piece)
                if not as_json:
                    print(piece.translate(_ESCAPES), end="", flush=True)
        except ShapeError as error:
            if generation.stop is not Stop.CONTEXT_FULL:
                raise
            full = error
        finally:
            if not as_json:
                print(flush=True)
    summary = _summary(generation)
    if as_json:
        print_json({"text": "".join(pieces), **summary})
    else:
        _print_summary(summary)
    if full is not None:
        raise full


def _summary(generation: "Generation") -> dict[str, Any]:
    first, *later = generation.seconds or [0.0]
    return {
        "stop": generation.stop,
        "prompt_tokens": len(generation.prompt),
        "new_tokens": len(generation.new),
        "first_token_seconds": first,
        "tokens_per_second": len(later) / sum(later) if later else 1 / first if first else 0.0,
    }


def _print_summary(summary: dict[str, Any]) -> None:
    print_error(
        f"Read {format_count(summary['prompt_tokens'], 'token')} in "
        f"{format_seconds(summary['first_token_seconds'])}, and wrote {summary['new_tokens']} "
        f"({summary['stop']}) at {summary['tokens_per_second']:.1f} tokens a second."
    )
