"""Times replies of a trained model with and without drafts: a file that is rewritten, and free prose."""

import argparse
import statistics
import time
from pathlib import Path

from served import Served

ROOT = Path(__file__).parent.parent
TOPICS = ["how a river shapes a valley", "the life of a lighthouse keeper", "why bread rises"]


def tasks(file: str, old: str, new: str) -> dict[str, list[list[dict[str, str]]]]:
    """The rewriting is begun for the model, as a small one would rather describe the change."""
    rewrite = [
        {"role": "user", "content": f"```\n{file}```\nRename {old} to {new}, and write out the whole file."},
        {"role": "assistant", "content": "```\n" + file[: file.index(old)] + new},
    ]
    prose = [[{"role": "user", "content": f"Write a long essay about {topic}."}] for topic in TOPICS]
    return {"rewriting": [rewrite], "prose": prose}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --device, go to silt.")
    parser.add_argument("model")
    parser.add_argument("--silt", type=Path, default=ROOT / "build/silt")
    parser.add_argument("--file", type=Path, default=ROOT / "tests/agreement.py")
    parser.add_argument("--rename", nargs=2, default=["NEAR_TIE", "CLOSE_CALL"], metavar=("OLD", "NEW"))
    parser.add_argument("--prose-tokens", type=int, default=150)
    parser.add_argument("--parts", nargs="+", choices=["rewriting", "prose"], default=["rewriting", "prose"])
    parser.add_argument("--repeats", type=int, default=3)
    options, others = parser.parse_known_args()
    asked = tasks(options.file.read_text(), *options.rename)
    with (
        Served(options.silt, options.model, "--draft", 0, *others) as plain,
        Served(options.silt, options.model, *others) as drafting,
    ):
        for name in options.parts:
            limits = {"max_tokens": options.prose_tokens} if name == "prose" else {"max_tokens": 1000, "stop": "```"}
            for messages in asked[name]:
                times: dict[Served, list[float]] = {plain: [], drafting: []}
                replies = []
                for server in times:
                    server.chat(messages, max_tokens=1)  # so that the prompt is not timed
                for server in [plain, drafting] * options.repeats:
                    start = time.perf_counter()
                    replies.append(
                        server.chat(messages, temperature=0 if name == "rewriting" else 0.7, seed=1, **limits)
                    )
                    times[server].append(time.perf_counter() - start)
                if any(reply["choices"] != replies[0]["choices"] for reply in replies):
                    raise SystemExit("the replies differ")
                count = replies[0]["usage"]["completion_tokens"]
                slow, fast = (count / statistics.median(each) for each in times.values())
                print(f"{name}, {count} tokens: {slow:.1f} tokens/s plain, {fast:.1f} with drafts: {fast / slow:.3f}")


if __name__ == "__main__":
    main()
