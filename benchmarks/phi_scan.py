"""Precision and recall of the PHI scan.

    python benchmarks/phi_scan.py [EXTRACT ...] [--name-model NAME]

`phi_strings.tsv` is model-labelled, and all its people and numbers are made up. The display texts of the extracts that
are named count as further strings without PHI.
"""

import argparse
from pathlib import Path

import polars as pl

from privacy_audit.phi import Scanner
from tokenizer.readers.detect import read_extract


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("extracts", type=Path, nargs="*")
    parser.add_argument("--name-model")
    options = parser.parse_args()
    labelled = pl.read_csv(Path(__file__).with_name("phi_strings.tsv"), separator="\t", quote_char=None)
    tables = [read_extract(extract).events for extract in options.extracts]
    texts = {
        text for events in tables for name in ("display", "qualifier_display") for text in events[name].drop_nulls()
    }
    real = (
        pl.DataFrame({"label": "real display text", "text": sorted(texts)}, schema=labelled.schema)
        if texts
        else labelled.clear()
    )
    scanner, strings = Scanner(options.name_model), pl.concat([labelled, real])
    strings = strings.with_columns(flagged=pl.Series([bool(scanner.find_in_text(text)) for text in strings["text"]]))
    for label, flagged, total in strings.group_by("label", maintain_order=True).agg(pl.sum("flagged"), pl.len()).rows():
        print(f"{label:<20} {flagged:>5} of {total:>5} flagged")
    is_phi = ~pl.col("label").is_in(["clean", "real display text"])
    print(f"precision {strings.filter('flagged').select(is_phi.mean()).item():.3f}")
    print(f"recall    {strings.filter(is_phi)['flagged'].mean():.3f}")
    for label, text, _ in strings.filter(pl.col("flagged") != is_phi).rows():
        print(f"wrong: {label}: {text}")


if __name__ == "__main__":
    main()
