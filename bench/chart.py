"""Draws the README's chart from the rows that gpu.py and cpu.py write with --json."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import runner

PEERS = {"pytorch": "PyTorch", "onnxruntime": "onnxruntime", "openvino": "OpenVINO"}
COLOURS = ("#c8641e", "#46648c")


def list_series(rows: list[runner.Row]) -> dict[str, dict[str, float]]:
    """Ratios by model, for each peer and batch size."""
    series: dict[str, dict[str, float]] = {}
    for row in rows:
        for key, peer in PEERS.items():
            if f"{key}_ratio" in row and "failure" not in row:
                title = f"{peer}, {'batch 1' if row['batch'] == 1 else 'large batch'}"
                series.setdefault(title, {})[row["model"]] = row[f"{key}_ratio"]
    return dict(sorted(series.items(), key=lambda item: item[0].lower()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="each becomes a panel")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or .png file")
    arguments = parser.parse_args()
    tables = [[json.loads(line) for line in file.read_text().splitlines()] for file in arguments.files]
    names = sorted({row["model"] for rows in tables for row in rows})

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "braze", "font.size": 9})
    figure, panels = plt.subplots(1, len(tables), figsize=(9, 3.6), sharey=True, squeeze=False, layout="constrained")
    for panel, rows in zip(panels[0], tables, strict=True):
        series = list_series(rows)
        height = 0.8 / len(series)
        for index, (title, ratios) in enumerate(series.items()):
            places = [names.index(name) - 0.4 + (index + 0.5) * height for name in ratios]
            colour = COLOURS[index % len(COLOURS)]
            panel.bar_label(panel.barh(places, list(ratios.values()), height, label=title, color=colour), fmt=" %.2f")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=rows[0]["device"], xlabel="times as fast as the peer", xmargin=0.15)
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    panels[0][0].set_yticks(range(len(names)), names)
    panels[0][0].invert_yaxis()
    figure.savefig(arguments.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
