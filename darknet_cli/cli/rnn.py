"""`rnn`: models of text."""

import sys
from pathlib import Path
from typing import Any

import click

from darknet_cli.cli.common import FILE, load_network, network_arguments
from darknet_cli.cli.parallel import on_all_ranks
from darknet_cli.cli.train import SEED, read_options, run_options

tokenized_option = click.option("-tokenized", is_flag=True, help="The text is token ids, not characters.")
seed_option = click.option(
    "-seed", default="\n\n", show_default="two newlines", help="Text that the network reads first."
)


@click.command()
@network_arguments
@click.option("-file", "text", type=FILE, default="data/shakespeare.txt", help="The text to learn.")
@tokenized_option
@run_options
@on_all_ranks
def rnn_train(cfg: Path, text: Path, tokenized: bool, **flags: Any) -> None:
    """Learn to predict a text's next byte or token. Checkpoints go to backup/."""
    from darknet_cli.tasks.rnn.train import train_rnn

    train_rnn(cfg, text, tokenized, read_options(**flags))


@click.command()
@network_arguments
@seed_option
@click.option("-len", "length", type=click.IntRange(min=0), default=1000, help="Bytes or tokens to write.")
@click.option("-temp", type=click.FloatRange(min=1e-6), default=0.7, help="Lower is safer, and higher is bolder.")
@click.option("-srand", type=SEED, help="The random seed.")
@tokenized_option
@click.option("-tokens", type=FILE, help="The text of each token id, one to a line.")
def rnn_generate(
    cfg: Path, weights: Path | None, seed: str, length: int, temp: float, srand: int | None, **flags: Any
) -> None:
    """Write text."""
    from darknet_cli.tasks.rnn.predict import as_text, generate, seed_symbols
    from darknet_cli.tasks.rnn.symbols import read_tokens, vocabulary_size

    network = load_network(cfg, weights)
    vocabulary = vocabulary_size(network.architecture)
    tokens = flags["tokens"] and read_tokens(flags["tokens"], vocabulary)
    tokenized = flags["tokenized"] or vocabulary > 256
    symbols = generate(network, seed_symbols(seed, vocabulary, tokenized, tokens), length, temp, srand)
    for text in as_text(symbols, tokenized, tokens):
        print(text, end="", flush=True)
    print()


@click.command()
@network_arguments
@seed_option
@tokenized_option
def rnn_valid(cfg: Path, weights: Path | None, seed: str, tokenized: bool) -> None:
    """Print the perplexity of the text on standard input."""
    from darknet_cli.tasks.rnn.predict import perplexity_lines, read_symbols, seed_symbols
    from darknet_cli.tasks.rnn.symbols import vocabulary_size

    network = load_network(cfg, weights)
    vocabulary = vocabulary_size(network.architecture)
    text = read_symbols(sys.stdin.buffer, vocabulary, tokenized)
    sys.stdout.writelines(perplexity_lines(network, seed_symbols(seed, vocabulary, tokenized), text, tokenized))
