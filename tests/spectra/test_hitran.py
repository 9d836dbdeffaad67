import copy
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gasjax as gj
from gasjax.spectra import read_hitran

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def test_adjacent_fields_and_isotopologue_codes_are_parsed(make_record, tmp_path):
    records = [make_record(code, 5000.123456 + i) for i, code in enumerate([" 2B", " 20", " 2A"])]
    records.append(make_record(" 11", 12000.5, "2.700-164", energy=12345.6789))
    (tmp_path / "a.par").write_text("\n".join(records))
    lines = read_hitran(tmp_path / "a.par")
    co2, water = lines["CO2"], lines["H2O"]
    # HITRAN's table: 0 is 838, A is 837 and B is 737.
    np.testing.assert_allclose(co2.mass[co2.isotopologue], [47.0016, 49.0017, 48.0016], atol=1e-3)
    actual = [co2.position, co2.air_width, co2.self_width, co2.width_exponent, co2.air_shift]
    assert [column[0] for column in actual] == [5000.123456, 0.07, 0.09, 0.72, -0.005]
    assert water.lower_energy[0] == 12345.6789
    assert water.log_strength[0] == pytest.approx(np.log(2.7e-164))


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text + "\n\n",
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace("\n", ",0.5,#\n"),
        lambda text: text.replace("\n", "\t0.5\t#\n"),
        lambda text: text.replace("E-", "D-"),
    ],
)
def test_equivalent_encodings_give_the_same_lines(line_directory, gases, tmp_path, transform_text):
    (tmp_path / "a.data").write_bytes(
        transform_text((line_directory / "CO2.par").read_text()).encode()
    )
    jax.tree.map(np.testing.assert_array_equal, read_hitran(tmp_path)["CO2"], gases[0])


@pytest.mark.parametrize(
    ("corrupt_record", "message"),
    [
        (lambda line: line[:100], "line 3: the record has 67 characters"),
        (lambda line: " " + line, "line 3: the record has 161 characters"),
        (lambda line: line.replace("E-21", "X-21"), "line 3: ' 1.000X-21' in columns 16–25"),
        (lambda line: line.replace(" 1.000E-21", "-1.000E-21"), "not a valid strength"),
        (lambda line: line.replace(".0700", "  nan"), "not a valid air width"),
        (lambda line: " 2Z" + line[3:], "line 3: 'Z' in columns 3–3 is not a valid isotopologue"),
        (lambda line: " 2J" + line[3:], "line 3: HAPI has no data for molecule=2, isotopologue=20"),
        (lambda line: line + line, "line 3: the record has 320 characters"),
        (lambda line: line + ",0.5" + line, "line 3: the record has 324 characters"),
        (lambda line: line + "," + line[40:], "line 3: the record has 281 characters"),
    ],
)
def test_invalid_record_is_reported_with_its_line_number(
    make_record, tmp_path, corrupt_record, message
):
    (tmp_path / "bad.par").write_text(f"{make_record()}\n\n{corrupt_record(make_record())}\n")
    with pytest.raises(gj.InputError, match=f"bad.par.*{message}"):
        read_hitran(tmp_path / "bad.par")


def test_overlapping_or_missing_lists_are_refused(line_directory, tmp_path):
    with pytest.raises(gj.InputError, match="count it twice"):
        read_hitran(line_directory, line_directory / "CO2.par")
    with pytest.raises(gj.InputError, match=r"has no \.par"):
        read_hitran(tmp_path)
    with pytest.raises(gj.InputError, match="Cannot read"):
        read_hitran(tmp_path / "absent.par")


def test_real_lists_match_published_counts_and_partition_sums(data, x64):
    lines = read_hitran(data / "hitran" / "parser")
    assert {name: len(gas) for name, gas in lines.items()} == {"CO2": 5599, "CO": 573}
    assert np.bincount(lines["CO2"].isotopologue)[-3:].tolist() == [30, 48, 13]
    sums = pd.read_csv(data / "hitran" / "tips2017.csv").query("isotopologue == 1 and T_K > 100")
    for name, gas in read_hitran(data / "hitran" / "4950-5050").items():
        table = sums[sums["molecule"] == name]
        actual = np.exp(jax.vmap(gas.compute_log_partition_sum)(table["T_K"].to_numpy())[:, 0])
        np.testing.assert_allclose(actual, table["Q"], rtol=2e-3)


@pytest.fixture
def hapi_directory(hapi, line_directory, make_record, tmp_path, monkeypatch):
    """An open HAPI database: a .par file, and a table with extra parameters as `fetch` saves it."""
    cache = {"sampletab": copy.deepcopy(hapi.LOCAL_TABLE_CACHE["sampletab"])}
    monkeypatch.setattr(hapi.hapi, "LOCAL_TABLE_CACHE", cache)
    records = [make_record(code, 6000.0 + i) for i, code in enumerate([" 20", " 2A", " 2B"])]
    records += [make_record(" 21", 12000.5, "2.700-164"), make_record(" 21", 20000.5, "1.000D-20")]
    (tmp_path / "CO2.par").write_text((line_directory / "CO2.par").read_text() + "\n".join(records))
    water = (line_directory / "H2O.par").read_text()
    (tmp_path / "H2O.data").write_text(water.replace("\n", ",0.5,#\n"))
    header = hapi.prepareHeader(["par_line", "n_self", "delta_self"])
    (tmp_path / "H2O.header").write_text(json.dumps(header))
    hapi.db_begin(str(tmp_path))
    return tmp_path


def assert_matches_hapi(hapi, lines, table_name):
    names = ["nu", "sw", "gamma_air", "gamma_self", "elower", "n_air", "delta_air"]
    actual = [lines.position, np.exp(lines.log_strength), lines.air_width, lines.self_width]
    actual += [lines.lower_energy, lines.width_exponent, lines.air_shift]
    np.testing.assert_allclose(actual, hapi.getColumns(table_name, names), rtol=1e-12)
    species = zip(*hapi.getColumns(table_name, ["molec_id", "local_iso_id"]), strict=True)
    masses = [hapi.molecularMass(*key) for key in species]
    np.testing.assert_array_equal(lines.mass[lines.isotopologue], masses)


def test_directory_committed_by_hapi_matches_its_tables(hapi, hapi_directory, x64):
    hapi.select("CO2", DestinationTableName="empty", Conditions=("<", "nu", 1))
    hapi.select("H2O", DestinationTableName="subset", Conditions=("<", "nu", 5000))
    hapi.db_commit()
    (hapi_directory / "._CO2.data").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    (hapi_directory / "failed_fetch.data").touch()
    assert {"sampletab", "empty", "subset", "CO2"} <= {
        p.stem for p in hapi_directory.glob("*.data")
    }
    gases = read_hitran(hapi_directory)
    assert {name: len(lines) for name, lines in gases.items()} == {"CO2": 65, "H2O": 60}
    for name, lines in gases.items():
        assert_matches_hapi(hapi, lines, name)
        assert_matches_hapi(hapi, read_hitran(hapi_directory / f"{name}.data")[name], name)
    for name, message in [("sampletab", "lacks the line parameters"), ("empty", "has no lines")]:
        with pytest.raises(gj.InputError, match=message):
            read_hitran(hapi_directory / f"{name}.data")


def test_header_gives_the_order_of_the_parameters(hapi, hapi_directory, x64):
    names = "sw molec_id local_iso_id gamma_self nu delta_air elower n_air gamma_air".split()  # noqa: SIM905
    hapi.select("CO2", DestinationTableName="reordered", ParameterNames=names)
    hapi.select("CO2", DestinationTableName="partial", ParameterNames=["nu", "sw"])
    hapi.db_commit()
    assert_matches_hapi(hapi, read_hitran(hapi_directory / "reordered.data")["CO2"], "CO2")
    with pytest.warns(UserWarning, match=r"partial\.data was skipped: it lacks .* gamma_air"):
        assert len(read_hitran(hapi_directory)["CO2"]) == 65


def test_overlapping_tables_with_different_lines_are_refused(line_directory, tmp_path):
    shutil.copy(line_directory / "CO2.par", tmp_path)
    text = (line_directory / "CO2.par").read_text()
    (tmp_path / "CO2.data").write_text(text.replace("0.72", "0.70", 1))
    with pytest.raises(gj.InputError, match="count it twice"):
        read_hitran(tmp_path)


@pytest.mark.parametrize("header", ["", "[]", '{"order": ["nu"], "format": {"nu": "%s"}}'])
def test_invalid_header_is_refused(make_record, tmp_path, header):
    (tmp_path / "a.data").write_text(make_record())
    (tmp_path / "a.header").write_text(header)
    with pytest.raises(gj.InputError, match=r"a\.header is not a valid HAPI header"):
        read_hitran(tmp_path)


@SEEDED
@given(
    suffix=st.sampled_from([".data", ".data", ".header"]),
    location=st.integers(0, 10_000),
    deleted_count=st.sampled_from([0, 1, 1, 2, 40]),
    inserted=st.binary(max_size=2) | st.text('0123456789 .,-DE#"\n', max_size=3).map(str.encode),
)
def test_corrupt_table_keeps_every_line_or_is_refused(
    hapi, make_record, tmp_path_factory, suffix, location, deleted_count, inserted
):
    path = tmp_path_factory.getbasetemp() / "corrupt.data"
    path.write_text("".join(f"{make_record(position=5000.0 + i)},0.5\n" for i in range(4)))
    header = hapi.prepareHeader(["par_line", "n_self"])
    path.with_suffix(".header").write_text(json.dumps({k: header[k] for k in ("order", "format")}))
    content = path.with_suffix(suffix).read_bytes()
    index = location % len(content)
    path.with_suffix(suffix).write_bytes(
        content[:index] + inserted + content[index + deleted_count :]
    )
    try:
        gases = read_hitran(path)
    except gj.InputError:
        return
    positions = np.concatenate([lines.position for lines in gases.values()])
    assert len(positions) == 4
    assert np.isin(positions, 5000.0 + np.arange(4)).sum() >= (3 if suffix == ".data" else 4)
