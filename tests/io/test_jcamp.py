import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gasjax as gj

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
PAIRS = "XYPOINTS=(XY..XY)"
PEAK_TABLE = "##NPOINTS=2\n##PEAK TABLE=(XY..XY)\n1001,5 1003,6\n"


def format_block(data, point_count, table="XYDATA=(X++(Y..Y))", **labels):
    """A block from 1001 cm⁻¹ in steps of 1. A label with the value None is left out."""
    labels = {
        "XUNITS": "1/CM",
        "YUNITS": "ABSORBANCE",
        "FIRSTX": 1001,
        "LASTX": 1000 + point_count,
        "NPOINTS": point_count,
    } | labels
    header = "".join(f"##{name}={value}\n" for name, value in labels.items() if value is not None)
    return f"##TITLE=test\n##JCAMP-DX=4.24\n{header}##{table}\n{data}\n##END=\n"


def format_link(*blocks):
    return f"##TITLE=all\n##DATA TYPE=LINK\n##BLOCKS={len(blocks)}\n{''.join(blocks)}##END=\n"


BLOCK = format_block("1001 1 2 3", 3)


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("jcamp") / "a.jdx"

    def write_and_read(text, quantity="stored", **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return gj.read_jcamp(path, quantity=quantity, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("1001,1,2;3\t-4", [1, 2, 3, -4]),
        ("1001+1-2+3", [1, -2, 3]),
        ("1.001E+03 1.5E+01-2.5e-01 3.0E2 4e+2", [15, -0.25, 300, 400]),
        ("1001 0.12 ? ? 0.15", [0.12, np.nan, np.nan, 0.15]),
        ("1001A?T@a5", [1, np.nan, np.nan, 0, -15]),
        ("1001A00J0C00J0", [100, 110, 300, 310]),
        ("1001 A00 J0 J0 J0", [100, 110, 120, 130]),
        ("1001AJU%TBS0", [1, 2, 3, 4, 4, 4, *[2] * 10]),
        ("1001A.5J.25 1.0E+01", [1.5, 2.75, 10]),
        # E and e as pseudo-digits
        ("1001D999JJ\n1003E001", [4999, 5000, 5001]),
        ("1001.0E01e2", [501, -52]),
        ("1001.0E01\n1002.0e02", [501, -502]),
        # A line repeats a value only after one that ends in DIF form, with or without a DUP count.
        ("1001AJT\n1003CT\n1005CJ\n1006D", [1, 2, 3, 3, 3, 4]),
        ("1001AJE\n1004EJ", [1, 2, 5, 5, 6]),
        ("1001AJJ\n1003@", [1, 2, 3]),
        # Abscissas of the previous point, as in NIST's quantitative infrared database
        ("1001.00 1 2\n1002.00 3 4\n1004.00 5", [1, 2, 3, 4, 5]),
        ("1001 1 $$ 7 8\n$$ 1002 9\n\n##= a comment\n  1002 2", [1, 2]),
        ("1001 0,5 1,25 2", [0.5, 1.25, 2]),
        ("1001 0,5 1,25 2", [0, 5, 1, 25, 2]),
    ],
)
def test_data_forms_are_decoded(read_text, data, expected):
    table = read_text(format_block(data, len(expected)))
    np.testing.assert_array_equal(table, [expected])
    assert list(table) == [str(1001 + index) for index in range(len(expected))]


@pytest.mark.parametrize(
    "text",
    [
        format_block("1001 10 20 30", 3, **{"Y FACTOR": 0.1}),
        format_block("1001 10 20 30", 3, **{"y_Factor ": " 0,1 $$ a comment"}),
        format_block("2002 1 2\n2006 3", 3, XFACTOR=0.5),
        format_block("1001 1 2\n1003 3", 3, XFACTOR=0.5),
        format_block("1003 3 2 1", 3, FIRSTX=1003, LASTX=1001),
        format_block("2002,10; 2004, 20\n2006 30", 3, PAIRS, XFACTOR=0.5, YFACTOR=0.1),
        format_block("1001,1\n1003,3\n1002,2", 3, PAIRS, NPOINTS=None),
        format_block("1001,0, 1,0\n1002,0, 2,0\n1003,0, 3,0", 3, PAIRS, FIRSTX="1001,0"),
        format_block("1001,0 1,0\n1002,0 2,0\n1003,0 3,0", 3, PAIRS),
        "\ufeff" + BLOCK.replace("\n", "\r\n") + "\x1a\0\0",
        BLOCK.replace("\n", "\r"),
        BLOCK.replace("##END=\n", "\x1a"),
        BLOCK.replace("##END=\n", ""),
        BLOCK + "1004 4\n##$VENDOR=1\n",
        BLOCK.replace("##END=", PEAK_TABLE + "##END="),
        BLOCK.replace("##XUNITS", PEAK_TABLE + "##XUNITS"),
        format_link(f"##TITLE=peaks\n{PEAK_TABLE}##END=\n", BLOCK, "##TITLE=structure\n##END=\n"),
        format_link(BLOCK, format_block("1001,5", 1, PAIRS, DATATYPE="INFRARED PEAK TABLE")),
    ],
    ids=lambda text: "file",
)
def test_equivalent_files_give_the_same_spectrum(read_text, text):
    assert read_text(text).to_dict("list") == {"1001": [1], "1002": [2], "1003": [3]}


def test_each_block_is_a_row(read_text):
    second = format_block("1001DJT", 3, YFACTOR=2)
    for text in (format_link(BLOCK, second), BLOCK + second, f"{BLOCK}\x1a{second}\x1a"):
        np.testing.assert_array_equal(read_text(text), [[1, 2, 3], [8, 10, 12]])
    text = format_link(BLOCK, format_block("1001 4 5", 2))
    with pytest.raises(gj.InputError, match="other wavenumbers than its first spectrum: 2 points"):
        read_text(text)
    table = read_text(text, wavenumbers=[1001.5, 1003])
    np.testing.assert_array_equal(table, [[1.5, 3], [4.5, np.nan]])


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        *[(unit, ["200", "400"]) for unit in [b"cm-1", b"Wavenumber (1/cm)", b"WAVENUMBERS"]],
        *[(unit, ["25000", "50000"]) for unit in [b"NANOMETERS", b"nm", b"Wavelength (nm)"]],
        *[(unit, ["25", "50"]) for unit in [b"MICROMETERS", b"um", "µm".encode(), b"\xb5m"]],
    ],
)
def test_abscissas_are_converted_to_wavenumbers(read_text, unit, expected):
    text = format_block("200.0,0.5\n400.0,0.3", 2, PAIRS).encode().replace(b"1/CM", unit)
    table = read_text(text)
    assert list(table) == expected
    assert table.iloc[0].tolist() == ([0.5, 0.3] if expected[0] == "200" else [0.3, 0.5])


@pytest.mark.parametrize(
    ("unit", "values", "divisor"),
    [
        ("TRANSMITTANCE", [1, 0.1, 0.01, 1.5], 1),
        ("TRANSMITTANCE", [100, 10, 1, np.nan], 100),
        ("%T", [0.5, 1.5], 100),
        ("Percent transmittance", [0.5, 1.5], 100),
        pytest.param("TRANSMITTANCE", [0.2] * 9 + [60], 100, id="opaque-sample"),
        pytest.param("TRANSMITTANCE", [0.01] * 2000 + [80] * 12, 100, id="band-pass-filter"),
        pytest.param("TRANSMITTANCE", [1.0] * 30 + [20, 60, 20], 100, id="baseline-at-1-percent"),
        pytest.param("TRANSMITTANCE", [0.9] * 500 + [30, -20, 8, 3, -5], 1, id="noise-spikes"),
        pytest.param("TRANSMITTANCE", [0.2] * 500 + [30, -20, 8, 3], 1, id="dark-with-spikes"),
    ],
)
def test_percent_transmittance_becomes_a_fraction(read_text, unit, values, divisor):
    data = "1001 " + " ".join(map(str, values)).replace("nan", "?")
    table = read_text(format_block(data, len(values), YUNITS=unit), "transmittance")
    np.testing.assert_allclose(table.iloc[0], np.divide(values, divisor))


def test_quantities_are_converted_and_grids_are_interpolated(tmp_path):
    paths = [tmp_path / f"{name}.jdx" for name in "abcd"]
    labels = {"FIRSTX": 4, "LASTX": 1, "YFACTOR": 0.01, "YUNITS": "TRANSMITTANCE"}
    for path, data, overrides in [
        (paths[0], "4 100 10 1 100", {}),
        (paths[1], "4 0 100 200 0", {"YUNITS": "A"}),
        (paths[2], "4 10000 1000 100 10000", {}),
        (paths[3], "4 100 10 1 100", {"XUNITS": "MICROMETERS"}),
    ]:
        path.write_text(format_block(data, 4, **labels | overrides))
    table = gj.read_jcamp(*paths[:3])
    assert list(table) == ["1", "2", "3", "4"]
    np.testing.assert_allclose(table, [[1, 0.01, 0.1, 1]] * 3)
    np.testing.assert_allclose(gj.read_jcamp(*paths[:3], quantity="absorbance"), [[0, 2, 1, 0]] * 3)
    np.testing.assert_allclose(gj.read_table(paths[1], "2:3"), [[0.01, 0.1]])
    with pytest.raises(gj.InputError, match=r"d\.jdx has other wavenumbers"):
        gj.read_jcamp(*paths)
    np.testing.assert_allclose(gj.read_jcamp(paths[3], wavenumbers=[7500, 9]), [[0.505, np.nan]])
    with pytest.raises(gj.InputError, match="wavenumbers must be a list of numbers"):
        gj.read_jcamp(paths[0], wavenumbers=["blue"])
    with pytest.raises(gj.InputError, match="Cannot read"):
        gj.read_jcamp(tmp_path / "missing.jdx")


INVALID_FILES = [
    (format_block("1001 1 2 3", 4), "declares 4 points and has 3"),
    (format_block("1001 1 2 3", 2), "Line 9: the table has more points"),
    (format_block("1001 1 ~ 3", 3), "Line 9: '~ 3' is not a JCAMP-DX number"),
    (format_block("1001 1 2.5.5", 3), "'2.5.5' is not a JCAMP-DX number"),
    (format_block("1001AJ\n1002CJ", 3), "Line 10: the Y check failed.* is 3, expected 2"),
    (format_block("1001AJ\n1002@J", 3), "the Y check failed"),
    (format_block("1001 1 2\n1009 3", 3), "Line 10: the X check failed.* is 1009"),
    (format_block("1001 1\n1003 3\n1002 2", 3), "the X check failed"),
    (format_block("1001JJ", 2), "'J' follows no value"),
    (format_block("1001?J", 2), "'J' follows no value"),
    (format_block("1001ATT", 3), "'T' follows no value"),
    (format_block("ABC", 3), "does not start with an abscissa"),
    (format_block("1001,1 1002", 2, PAIRS), "pair is incomplete"),
    (format_block("1001,1 1002,2", 2, PAIRS, NPOINTS=None), "separators or decimal marks"),
    (format_block("1001 10", 1, FIRSTY=0.1), "no ##YFACTOR="),
    (format_block("1001 1", 1, YFACTOR="one"), "needs a number in ##YFACTOR=, not 'one'"),
    (format_block("1001 1", 1, FIRSTX=None), "needs a number in ##FIRSTX="),
    (format_block("1001 -400", 1), "not finite"),
    (format_block("1001 1", 1, XUNITS="HZ"), "XUNITS='HZ' is not a unit of wavenumber"),
    (format_block("1001 1", 1, XUNITS="1/nm"), "XUNITS='1/nm'"),
    (format_block("1001 1", 1, YUNITS="COUNTS"), "YUNITS='COUNTS'.*stored"),
    (format_block("1001 1", 1, "XYDATA=(X++(R..R))"), "variable list"),
    (format_block("1001,1", 1, "PEAK TABLE=(XY..XY)"), "only a peak table"),
    (format_block("1001 1", 1, "NTUPLES=INFRARED SPECTRUM"), "NTUPLES=, which is not supported"),
    (BLOCK + BLOCK.replace("##XYDATA", "#XYDATA"), "has ##FIRSTX= but no ##XYDATA="),
    (BLOCK + BLOCK[:30], "line 11 has no ##END="),
    (format_link(BLOCK, BLOCK).replace(BLOCK + "##END=\n", ""), "line 1 has no ##END="),
    (BLOCK.removesuffix("\n##END=\n"), "truncated"),
    ("x,y\n1,2\n", "no JCAMP-DX spectrum"),
]


@pytest.mark.parametrize(("text", "message"), INVALID_FILES, ids=range(len(INVALID_FILES)))
def test_invalid_file_is_refused_with_its_cause(read_text, text, message):
    with pytest.raises(gj.InputError, match=rf"a\.jdx: .*{message}"):
        read_text(text, "transmittance")


@pytest.mark.parametrize("point_count", [3, 10**12])
def test_dup_count_is_checked_before_it_allocates(read_text, point_count):
    read_text(BLOCK)
    tracemalloc.start()
    try:
        with pytest.raises(gj.InputError, match="NPOINTS"):
            read_text(format_block("1001AS000000000000", point_count))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_point_limit_is_shared_by_the_blocks_of_a_file(read_text, monkeypatch):
    monkeypatch.setattr("gasjax.io.jcamp.MAX_EXPANDED_POINTS", 2500)
    block = format_block("1001AS000", 1000)
    assert read_text(block * 2).shape == (2, 1000)
    with pytest.raises(gj.InputError, match="NPOINTS=1000 exceeds the 500 points"):
        read_text(block * 3)
    assert read_text(format_block("1001" + "A" * 3000, 3000)).shape == (1, 3000)


@pytest.mark.parametrize(
    "name",
    ["BRUKER2.JCM", "dupinc2.jdx", "fixinc2.jdx", "jtpolys.jdx", "sqzdupd1.jdx", "xyinc1.jdx"],
)
def test_conformance_file_matches_its_header(data, name):
    path = data / "jcamp" / "conformance" / name
    pattern = r"##(NPOINTS|FIRSTX|LASTX|FIRSTY|YFACTOR)=\s*(\S+)"
    header = {
        label: float(value) for label, value in re.findall(pattern, path.read_text("latin-1"))
    }
    spectrum = gj.read_jcamp(path, quantity="stored").iloc[0].rename(float)
    spectrum = spectrum.sort_index(ascending=header["FIRSTX"] < header["LASTX"])
    assert len(spectrum) == header["NPOINTS"]
    np.testing.assert_allclose(spectrum.index[[0, -1]], [header["FIRSTX"], header["LASTX"]])
    assert spectrum.iloc[0] == pytest.approx(header["FIRSTY"], rel=1e-7, abs=header["YFACTOR"])
    assert 0.5 < gj.read_jcamp(path).max(axis=None) < 1.6


@pytest.mark.parametrize(
    ("name", "point_count", "band"),
    [
        ("carbon_dioxide", 3573, (2300, 2380)),
        ("methane", 3583, (2950, 3100)),
        ("isopropanol_ASDF", 9541, (2950, 3000)),
        ("water", 880, (3600, 3900)),
    ],
)
def test_measured_spectrum_absorbs_in_its_known_band(data, name, point_count, band):
    spectrum = gj.read_jcamp(data / "jcamp" / f"{name}.jdx").iloc[0].rename(float)
    assert len(spectrum) == point_count
    assert spectrum.loc[slice(*band)].min() < spectrum.quantile(0.02)


def encode_pseudo_digit(number, zero, positive_base, negative_base=None):
    """Replace the sign and first digit, by the character codes of the standard's table."""
    digits = str(abs(number))
    base = positive_base if number > 0 else negative_base
    return (chr(ord(base) + int(digits[0]) - 1) if number else zero) + digits[1:]


def encode_count(count):
    return encode_pseudo_digit(count, None, "S").replace("[", "s")


def encode_value(value, form):
    if value is None:
        return "?"
    if form == "SQZ":
        # Directly after digits, a lone E followed by a PAC number would be an exponent.
        return " " * (abs(value) == 5) + encode_pseudo_digit(value, "@", "A", "a")
    return {"AFFN": f" {value}", "PAC": f"{value:+}", "EXPONENT": f" {value:.9E}"}[form]


@st.composite
def encode_spectra(draw):
    """Draw the text of a block in a random mix of forms, and its ordinates in file order."""
    forms = st.sampled_from(["AFFN", "PAC", "EXPONENT", "SQZ"])
    numbers = st.integers(-6, 6) | st.integers(490, 610) | st.integers(-(10**7), 10**7)
    values, lines, ends_in_difference = [], [], False
    for _ in range(draw(st.integers(1, 5))):
        line = str(1001 + len(values) - ends_in_difference)
        for item_index in range(draw(st.integers(1, 6))):
            is_check = item_index == 0 and ends_in_difference
            ends_in_difference = item_index > 0 and values[-1] is not None and draw(st.booleans())
            count = draw(st.sampled_from([None, None, None, 1, 2, 9, 12]))
            line += draw(st.sampled_from(["", "", " ", "\t"]))
            if ends_in_difference:
                difference = draw(numbers)
                line += encode_pseudo_digit(difference, "%", "J", "j")
                values += [values[-1] + difference * (i + 1) for i in range(count or 1)]
            else:
                value = values[-1] if is_check else draw(numbers | numbers | st.none())
                line += encode_value(value, draw(forms))
                values += [value] * ((count or 1) - is_check)
            line += encode_count(count) if count else ""
        lines.append(line + draw(st.sampled_from(["", " ", " $$ 1 A"])))
    return format_block("\n".join(lines), len(values), YFACTOR=0.5), np.array(values, float) / 2


@SEEDED
@given(encode_spectra())
def test_any_mix_of_forms_round_trips(read_text, spectrum):
    text, expected = spectrum
    np.testing.assert_array_equal(read_text(text), [expected])


@SEEDED
@given(
    spectrum=encode_spectra(),
    location=st.integers(0, 10_000),
    deleted_count=st.sampled_from([0, 1, 1, 2, 8, 10_000]),
    inserted=st.binary(max_size=2) | st.text("019 .,+-?#$=@%AEeJjSs\n", max_size=3).map(str.encode),
)
def test_corrupt_file_keeps_every_point_or_is_refused(
    read_text, spectrum, location, deleted_count, inserted
):
    text, expected = spectrum
    content = format_link(text, text).encode()
    index = location % len(content)
    try:
        table = read_text(content[:index] + inserted + content[index + deleted_count :])
    except gj.InputError:
        return
    assert table.shape == (2, len(expected))
    assert any(np.array_equal(row, expected, equal_nan=True) for row in table.to_numpy())
