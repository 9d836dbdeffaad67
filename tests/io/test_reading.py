import numpy as np
import pandas as pd
import pytest

import gasjax as gj

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = "co2,ratio,T\n0,1.5,20\n250,0.25,-3.5\n1200,,21\n"
EXPECTED = pd.DataFrame({"co2": [0, 250, 1200], "ratio": [1.5, 0.25, np.nan], "T": [20, -3.5, 21]})


@pytest.fixture
def read(read_text):
    return lambda content, columns=tuple(EXPECTED), **options: read_text(
        content, columns, **options
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("0\n", "0,\n"),
        CLEAN.replace("\n", "\n\n") + ",,\n",
        CLEAN.replace("co2,ratio", " CO2 ,Ratio"),
        CLEAN.replace("T\n", "T\nppm,,°C\n"),
        CLEAN.replace("1200", '"1,200.0"'),
        CLEAN.replace("-3.5", "−3.5"),
        "Run 7, bench 2\n\n" + CLEAN,
        "# " + CLEAN,
        "  co2  ratio   T\n    0   1.5    20\n  250  0.25  -3.5\n 1200   NaN    21\n",
        "co2,ratio,T\n-----,-----,--\n" + CLEAN.partition("\n")[2],
        '"co2\n",ratio,T\n' + CLEAN.partition("\n")[2],
        ",,\n,," + CLEAN.replace("\n", "\n,,"),
        CLEAN.replace(",", ",,").replace("1200,,,,", "1200,,NAN,,"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        '"Run 7\n' + CLEAN,
        'co2,ratio,T,remark\n0,1.5,20\n250,0.25,-3.5,"door, open"\n1200,,21\n',
    ],
)
def test_common_formats_give_the_same_table(read, content):
    pd.testing.assert_frame_equal(read(content), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CLEAN.replace("ratio", "ratios"), "no column 'ratio'. Did you mean 'ratios'"),
        (CLEAN.replace("1.5", "1,5"), "Line 2 has more fields"),
        (CLEAN + "1,2,3\n" * 300 + "1,2,3,4,5,6\n", "Line 305 has more fields"),
        (CLEAN + "300,0.2", r"Line 5 has 2 of 3 fields.*skip_lines=\[5\]"),
        ("co2,ratio,T\n" + "1,2,20.25\n" * 50 + "1,2,20.", "Line 52 is cut off inside"),
        ('co2,ratio,T\n1,2,3\n"4\n",5,6\n7,8\n', "Line 5 has 2 of 3 fields"),
        (CLEAN.replace("21", "9999").replace("1200", "99999"), "99999 looks like a mark"),
        ("co2,ratio,T\n" + "1,2,3\n" * 6 + "6,12,\n", r"Line 8 is a row of totals.*--skip-lines 8"),
        ("co2,ratio,T\n1,2,01/02/2024\n", r"line 2: the date '01/02/2024'.*dayfirst"),
        ("co2,ratio,T\n1,2,24/01/15\n", "dayfirst"),
        (
            "温度,co2,ratio\n1,2,3\n".encode("gbk"),
            "header is in line 1.*legacy encoding.*--encoding",
        ),
        ("5,2,3\n4,5,6\n", "no header.*--names"),
        ("co2 ratio T\n1 2 3\n1 3\n4 5 6\n", "Line 3 has 2 of 3 fields"),
        (
            "co2;ratio;T\n1,250;2;3\n",
            "line 2: the mark in '1,250' may stand for decimals or thousands",
        ),
        ("co2;ratio;T\n1,5;2;3\n1.250;2;3\n", "line 3: the mark in '1.250'"),
        ("co2;ratio;T\n1;2,5;3\n1.250;2;3\n", "line 3: the mark in '1.250'"),
        ("co2,ratio,T\n1,5,2,5,3,5\n7,5,8,5,9,5\n", "Line 2 has more fields"),
        ('co2,ratio,T\n"1",0.5,2,3\n"2",0.7,5,6\n', "Line 2 has more fields"),
        (CLEAN + "co2,T,ratio\n1,2,3\n", "Line 5 names other columns"),
        (CLEAN + "Zero\n300,0.2\n1,2,3\n", "Line 6 has 2 of 3 fields"),
        ("co2;ratio;T\n1.25;2,5;3\n", "decimal point and others a comma"),
        ("co2;ratio;T\n500;2;3\n1.000;2;3\n", "line 3: the mark in '1.000'"),
        ("co2;ratio;T\n" + "1;2,5;3\n" * 300 + "1;2.5;3\n", "line 302: '2.5' does not have"),
        (CLEAN.replace("21", "-999"), "'T', line 4: -999 looks like a mark"),
        ("id,co2,ratio,T\na,1,2,3\nTotal,1,2,3\n", "Line 3 is a row of totals"),
        ("co2,ratio,T,T\n1,2,3,4\n", "2 columns are named 'T'"),
        ("1,2,3\n4,5,6\n", "line 1 may be names.*--no-header"),
        (CLEAN + '"1,2,3\n', "opened in line 5 and never closed"),
        (bytes(range(256)) * 4, "not a text file"),
    ],
)
def test_ambiguous_or_damaged_files_raise_with_the_cause(read, content, message):
    with pytest.raises(gj.InputError, match=message):
        read(content)


def test_options_resolve_ambiguities(read):
    assert read("a;b\n1,250;2\n", "a", decimal=",")["a"].tolist() == [1.25]
    assert read("a;b\n1,250;2\n", "a", decimal=".")["a"].tolist() == [1250]
    assert read("a\n-999\n2\n", "a", missing=[])["a"].tolist() == [-999, 2]
    assert read("a;b\n-200,0;1\nERR;1\n2,5;1\n", "a", missing=[-200, "ERR"])["a"].count() == 1
    assert read("1,2\n3,4\n", "b", names=["a", "b"])["b"].tolist() == [2, 4]
    assert read("1,2\n3,4\n", 1, header=False)[1].tolist() == [2, 4]
    assert read("1,2\n3,4\n", 1, header=True)["1"].tolist() == [3]
    assert read("温度,a\n1,2\n".encode("gbk"), "温度", encoding="gbk")["温度"].tolist() == [1]
    without_footer = read(CLEAN + "Total,1.75,37.5\n300,0.2", skip_lines=[5, 6])
    pd.testing.assert_frame_equal(without_footer, EXPECTED)
    for dayfirst, month in ((True, 2), (False, 1)):
        assert read("a,b\n01/02/2024,1\n", "a", dayfirst=dayfirst)["a"][0].month == month


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d %b %Y %H:%M",
    ],
)
def test_dates_in_any_order_are_the_same_times(read, form):
    times = pd.date_range("2024-01-02", periods=30, freq="13h")
    text = pd.DataFrame({"when": times.strftime(form), "a": 1}).to_csv(index=False)
    assert read(text, "when")["when"].tolist() == times.tolist()


def test_assumptions_and_omitted_lines_cause_warnings(read):
    with pytest.warns(UserWarning, match="Empty rows were passed over, in lines 3"):
        assert len(read("a,b\n1,2\n,\n3,4\n,\n", ())) == 2
    with pytest.warns(UserWarning, match="taken to be cp1252"):
        assert list(read("T (°C),µg/m³\n1,2\n".encode("cp1252"), ())) == ["T (°C)", "µg/m³"]
    with pytest.warns(UserWarning, match="Line 4 has no line break"):
        pd.testing.assert_frame_equal(read(CLEAN.rstrip()), EXPECTED)
    with pytest.warns(UserWarning, match="taken to be cp1252"):
        late = read(("a,b\n" + "1,x\n" * 20_000 + "2,é\n").encode("cp1252"), ())
    assert late["b"].iloc[-1] == "é"
    with pytest.warns(UserWarning, match="it stays text"):
        assert read("a,b\n01/02/2024,1\n", ())["a"][0] == "01/02/2024"
    with pytest.warns(UserWarning, match=r"line 3: '\(2\)' is text"):
        read("a,b\n1,1\n(2),1\n3,1\n", ())


def test_rows_without_values_are_kept(read):
    table = read("a,b\nn/a,n/a\n1,2\nNaN,NaN\nERR,ERR\n-200,-200\n3,4\n", (), missing=[-200, "ERR"])
    np.testing.assert_array_equal(table["b"], [np.nan, 2, np.nan, np.nan, np.nan, 4])


def test_a_file_without_a_header_keeps_its_first_row(read):
    assert read("7,,2,3\n1,2,0,1\n0,1,2,3\n", (0, 2))[0].tolist() == [7, 1, 0]
    assert len(read("".join(f"{row + 0.5},{9 + row % 3}\n" for row in range(8)), ())) == 8
    assert read("0,1,2\n5,4,3\n", (0, 2)).to_numpy().tolist() == [
        [5, 3]
    ]  # as pandas saves an array


@pytest.mark.parametrize("names", [(), ("when", "a", "b")])
@pytest.mark.parametrize("first", ["10:00,NaN,NaN", "10:00,,", "10:00,5,", "NaN,NaN,NaN"])
def test_first_rows_with_missing_values_are_kept(read, first, names):
    assert len(read(f"{first}\n10:01,4,3\n10:02,2,1\n10:03,2,1\n", (), names=names)) == 4


def test_given_names_replace_a_header_and_a_spectrum_may_be_wide(read):
    for preamble in ("Run 7 today\n", "x,y,z\n", "x,850,852\n", "time and readings\n"):
        assert read(preamble + "1,2,3\n4,5,6\n", "co2", names=["co2", "b", "c"])[
            "co2"
        ].tolist() == [
            1,
            4,
        ]
    wide = pd.DataFrame(np.random.default_rng(0).random((3, 8000))).add_prefix("channel ")
    np.testing.assert_allclose(read(wide.to_csv(index=False), ()), wide)


def test_rows_labelled_like_totals_or_units_are_kept(read):
    assert len(read("kind,a\nmean,1\nmean,2\n", ())) == 2
    assert len(read("id,a\nA,\nB,2\n", ())) == 2


def test_irregular_cells_late_in_a_long_file_are_found(read):
    rows = 70_000
    lines = [f"{row};{row % 7},5;1\n" for row in range(rows)]
    lines[40_000], lines[60_000] = "40000;−1,5;1\n", "60000;2,5;\n"
    table = read("a;b;c\n" + "".join(lines), ())
    assert table["a"].tolist() == list(range(rows))
    assert (table["b"][40_000], table["b"][1], table["c"].count()) == (-1.5, 1.5, rows - 1)
    lines[50_000] = "1;2\n"
    with pytest.raises(gj.InputError, match="Line 50002 has 2 of 3"):
        read("a;b;c\n" + "".join(lines), ())


def test_a_file_that_pandas_reads_in_parallel_keeps_missing_values(read):
    block = "".join(f"{row},{row / 8:.40f},{row % 7 or ''}\n" for row in range(1000))
    table = read("a,b,c\n" + block * 250 + "\n", ())
    assert table["a"].tolist() == [*range(1000)] * 250
    assert table["c"].isna().tolist() == [row % 7 == 0 for row in range(1000)] * 250


def test_a_first_row_with_text_does_not_replace_the_header(read):
    with pytest.warns(UserWarning, match="line 3: 'blank' is text"):
        table = read("co,a\n\nblank,9.5\n10,8.5\n20,7.5\n", ())
    assert table["a"].tolist() == [9.5, 8.5, 7.5]


def test_a_late_decimal_comma_is_read(read):
    assert read("a;b\n" + "1;2\n" * 300 + "1,5;2\n", "a")["a"].iloc[-1] == 1.5


def test_an_empty_line_in_a_single_column_is_a_missing_value(read):
    np.testing.assert_array_equal(read("a\n1\n\n2\n", "a")["a"], [1, np.nan, 2])


def test_all_columns_are_found_without_their_names(read):
    table = read(
        "Bench log\nwhen;net weight;id\n2024-01-01 10:00;1,5;A 1\n2024-01-01 11:00;2,5;B 2\n", ()
    )
    assert table.iloc[1].to_dict() == {
        "when": pd.Timestamp("2024-01-01 11:00"),
        "net weight": 2.5,
        "id": "B 2",
    }
    assert list(read("fat,850,852\n1,0.5,0.6\n2,0.7,0.8\n", ())) == ["fat", "850", "852"]


def test_air_quality_reads_alike_as_csv_and_workbook(data):
    columns = ["CO(GT)", "NO2(GT)", "T"]
    text, sheet = (
        gj.read_table(data / "air-quality" / f"AirQualityUCI.{kind}", columns, missing=[-200])
        for kind in ("csv", "xlsx")
    )
    assert len(text) == 9357
    assert len(text.dropna(subset=["CO(GT)", "T"])) == 7344
    np.testing.assert_allclose(text, sheet, atol=0.5)  # the CSV is rounded


@pytest.mark.parametrize(
    ("name", "shape", "column", "first", "last"),
    [
        ("raw-logs/arduino_mq.csv", (4500, 9), 0, 0.020004, 45.058),
        ("raw-logs/daq.txt", (838, 8), 3, np.nan, 22.4),
        ("raw-logs/licor.data", (4261, 22), "CO2", 380.92538, 525.29871),
        ("raw-logs/title_rows.xlsx", (11, 5), "Target [ppm]", 422.735683, 892.753567),
        ("air-quality/AirQualityUCI.csv", (9357, 15), "NMHC(GT)", 150, np.nan),
    ],
)
def test_real_logs_have_their_shape_and_values(data, name, shape, column, first, last):
    table = gj.read_table(data / name, missing=[-200, -999])
    assert table.shape == shape
    np.testing.assert_allclose(table[column].iloc[[0, -1]], [first, last])


@pytest.mark.parametrize("line_end", ["\n\r", "\r\n", "\n"])
@pytest.mark.parametrize("preamble_end", ["\n\r", "\r"])
def test_carriage_returns_above_the_data_drop_no_row(read, preamble_end, line_end):
    preamble = preamble_end.join(["Logger start", "Firmware 2", "ready", ""])
    pd.testing.assert_frame_equal(read(preamble + CLEAN.replace("\n", line_end)), EXPECTED)
