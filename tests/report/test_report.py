import html.parser

import numpy as np
import pytest

import gasjax as gj

MARKUP_NAMES = {"co": "<script>co</script>", "a": r"$\frac$ & <b>", "no2": "_no2"}


def parse_html(path):
    """The (name, attributes) of each start tag, and the text nodes."""
    tags, text = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(path.read_text(encoding="utf-8"))
    return tags, text


def test_report_escapes_column_names_and_row_labels(mixtures, tmp_path):
    table = mixtures.rename(columns=MARKUP_NAMES).set_axis([f"<i>{n}" for n in range(80)])
    table.iloc[3, 0] += 60
    targets, sensors = [MARKUP_NAMES["co"], MARKUP_NAMES["no2"]], [MARKUP_NAMES["a"], "b", "c", "d"]
    gj.write_report(
        gj.calibrate(table, targets, sensors, "T", method="linear"), tmp_path / "p.html"
    )
    tags, text = parse_html(tmp_path / "p.html")
    assert not {"script", "b", "i", "link"} & {name for name, _ in tags}
    assert {*MARKUP_NAMES.values(), "<i>3"} <= set(text)
    sources = [dict(attributes)["src"] for name, attributes in tags if name == "img"]
    assert len(sources) == 3
    assert all(source.startswith("data:image/png") for source in sources)


def test_figures_plot_the_values_of_the_model(mixtures):
    model = gj.calibrate(mixtures, ["co", "no2"], "a:d", "T", method="linear")
    predictions = model.predict(mixtures)
    series = gj.plot.time_series(predictions, "co", -mixtures.index.to_series(), mixtures)
    np.testing.assert_allclose(series.axes[0].lines[0].get_ydata(), predictions["co"][::-1])
    response_span = np.ptp(gj.plot.response_curves(model, "b").axes[0].lines[1].get_ydata())
    slope = model.summary().parameters.loc[("b", "slope[no2]"), "value"]
    assert response_span == pytest.approx(slope * np.ptp(mixtures["no2"]))
    assert gj.plot.response_surface(model, "b", ["co", "T"]).axes[0].get_ylabel() == "T"
    with pytest.raises(gj.InputError, match="no search"):
        gj.plot.history(model)

    network = gj.calibrate(mixtures, ["co", "no2"], "a:d", "T", method="ga-rbf")
    best = gj.plot.history(network).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(best, network.fitted.pipeline.regressor.best[0])
    bars = [bar.get_height() for bar in gj.plot.loadings(network).axes[0].patches[:4]]
    np.testing.assert_allclose(bars, network.summary().loadings["PC1"])


def test_loaded_model_has_held_out_figures_only_with_include_rows(mixtures, tmp_path):
    model = gj.calibrate(mixtures, ["co", "no2"], "a:d", "T", method="linear")
    figure_titles = {}
    for include_rows in (True, False):
        model.save(tmp_path / "m.gasjax", include_rows=include_rows)
        loaded = gj.load(tmp_path / "m.gasjax")
        gj.write_report(loaded, tmp_path / "p.html")
        tags, text = parse_html(tmp_path / "p.html")
        assert {"rmse", "detection", "Calibrated range"} <= set(text)
        figure_titles[include_rows] = [dict(items)["alt"] for name, items in tags if name == "img"]
    assert figure_titles[False] == ["Responses, with 95% bands"]
    assert figure_titles[True] == ["Held-out estimates", "Held-out errors", *figure_titles[False]]

    summary = loaded.summary()
    for plot in (gj.plot.parity, gj.plot.residuals):
        with pytest.raises(gj.InputError, match="include_rows=True"):
            plot(summary.known, summary.held_out, loaded.targets)
