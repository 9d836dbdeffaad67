"""Synthetic files with the structure of instruments' exports."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.cli.reading import Reader

EXPORTS = Path(__file__).parent / "exports"
CASES = json.loads((EXPORTS / "expected.json").read_text())
SEGMENT = (
    "Channels\t2\t\t\nSamples\t3\t3\t\nDate\t2026/02/14\t2026/02/14\t\n"
    "Time\t10:00:{0},5\t10:00:{0},5\t\nY_Unit_Label\tVolts\tVolts\t\nX_Dimension\tTime\tTime\t\n"
    "X0\t{0},0E+0\t{0},0E+0\t\nDelta_X\t1,0\t1,0\t\n***End_of_Header***\t\t\t\n"
    "X_Value\tco\tUntitled\tComment\n"
)
CHAMBER = (
    "LI-8100:\t 212\t b8\t ed39\nObs#:\t{0}\nLength:\t05:00\nV2 Info:\t1\tM=20\tB=-40\n"
    "Type\tEtime\tDate\tco\tAnnotation\n"
)
FLUXES = "".join(f"Fit{index}:\t{index}.5\n" for index in range(30)) + "\n"
# Each has a preamble, a row with the fields {i} and {co}, lines among the rows, and a trailer.
FORMATS = {
    "four header rows": (
        '"TOA5","Roof","CR1000X","123","Std.07","CPU:a.CR1X","4567","Min"\n'
        '"TIMESTAMP","RECORD","co","T","C","RH","P","Batt"\n'
        '"TS","RN","ppm","Deg C","","%","kPa","Volts"\n"","","Avg","Avg","Smp","Avg","Smp","Min"\n',
        '"2026-02-14 10:00:00.1",{i},{co},"NAN",1,40,99.5,12.5\n',
        "",
        "",
    ),
    "constants and remarks": (
        '"OPEN 6.1.4"\n<open><version>"6.1.4"</version></open>\n"Const="\t420\t"Vtot"\t2.1E+05\n'
        '"09:23:55 "\n$STARTOFDATA$\n"Obs"\t"HHMMSS"\t"Kind"\t"co"\t"P"\t"Plot#"\n'
        '"Const="\t433\t"MeasTime"\t180\n',
        '{i}\t"09:27:04"\t"NEE"\t{co}\t101.1\t"61"\n',
        '"09:30:01 Flow: 500 ml"\n"09:30:02 "\n"Const="\t422\t"Offset"\t0\n',
        "",
    ),
    "repeated blocks": (
        CHAMBER.format(1),
        "1\t{i}\t2022-12-21 14:31:05\t{co}\n",
        FLUXES + CHAMBER.format(2),
        FLUXES,
    ),
    "events and unnamed fields": (
        "Tag(M3),Date,Time,Rec_No,co\n\nZero\n",
        "M5,21/10/2023,09:28:06,  {i},  {co},  954.3, 300\n",
        "End\nStart\n",
        "End\n",
    ),
    "aligned with spaces": (
        "DATE         TIME           ALARM   co      \n",
        "2022-08-01   10:00:00.125   {i}       {co}   \n",
        "",
        "",
    ),
    "signature": (
        "SN:1 BD:Jan 01 2026 MD5:5a\n      Time,    co,  n,  MIU_DESC\n",
        "  14/02/2026 10:00:00.250,  {co}e+0,  {i},   \n",
        "",
        "\n-----BEGIN PGP MESSAGE-----\n\n" + "4QUJD+REVG/R0hJ\n" * 3000 + "=AAAA\n",
    ),
    "long preamble": (
        "".join(f"Setting {index},{index}\n" for index in range(300)).replace(",", ":,") * 10
        + "n,co,T\n",
        "{i},{co},20.5\n",
        "",
        "",
    ),
    "keys above two columns": ("Operator,Ann\nSite,Roof\nn,co\n", "{i},{co}\n", "", "Flux,\n"),
    "comment header": (
        "# EdfVersion=4.0\n# Type=float64,Format=.3f\tType=string\tUnit=°C,Type=float\n"
        "Epoch_UTC\tLocal_Date_Time\tco\n",
        "165641851{i}.2\t2022-06-28T14:15:10.158880+02:00\t{co}\n",
        "",
        "",
    ),
    "empty fields": (
        "created_at,entry_id,co,field2,latitude,status\n",
        "2026-02-14 10:00:30 UTC,{i},{co},,,\n",
        "",
        "",
    ),
    "identifiers": (
        "UTCDateTime,mac_address,firmware_ver,hardware,co,gas\n",
        "2020/06/01T00:00:30z,84:f3:eb:7b:c8:ee,6.01,2.0+OPENLOG+PMSX003-A,{co},nan\n",
        "",
        "",
    ),
    "summary table": ("n,co,T\n", "{i},{co},20.5\n", "", "\nslope,offset,r2\n2.5,0.1,0.99\n"),
    "timestamped events": (
        "time,co,T,RH\n",
        "2026-02-14 10:00:00,{co},{i},40\n",
        "2026-02-14 10:00:01,Pump on\nZero,,,\n# span check\n",
        "",
    ),
    "monitor with header": (
        "09:15:08.100 -> Sensor ready\n09:15:09.100 -> co,n\n",
        "09:15:10.204 -> {co},{i}\n",
        "09:15:11.204 -> Heater on\n",
        "",
    ),
    "monitor with labels": (
        "SGP30 test\nFound serial: 0184\n",
        "09:15:10.204 -> co: {co} ppm Rel humidity: {i}%\n",
        "09:15:11.204 -> Measurement failed\n",
        "",
    ),
    "labels without colons": ("", "09:15:10.204 -> co {co} ppm\tRaw H2 {i} \n", "", ""),
    "ruled records": (
        "",
        "10:00:01.1 -> co: {co}\n10:00:01.1 -> T: {i}\n",
        "10:00:01.1 -> ---\n",
        "",
    ),
    "unknown units": ("n,co,Current\nsteps,vpm,pA\n", "{i},{co},2\n", "", "End\n"),
    "plotter labels": ("", "co:{co},n:{i}\n", "", ""),
    "one label in each line": ("Starting\n", "co = {co} ppm\nTemp = {i} *C\n\n", "", ""),
}


def read_with_warnings(read, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return read(*arguments, **options), [str(warning.message) for warning in caught]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES, ids=[case["file"] for case in CASES])
def test_small_exports_have_their_rows_and_values(case):
    table = gj.read_table(EXPORTS / case["file"], **case["options"])
    assert len(table) == case["row_count"]
    assert table[case["column"]].iloc[0] == case["first_value"]
    if "datetime_column" in case:
        assert table[case["datetime_column"]].dtype.kind == "M"


@pytest.mark.parametrize("row_count", [7, 3001])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_keeps_every_row_and_reports_other_lines(read_text, name, row_count):
    preamble, row, events, trailer = FORMATS[name]
    expected = (400.25 + np.arange(row_count) % 50).tolist()
    event_rows = {2, 5, row_count - 2}
    rows = (
        row.format(i=i % 9, co=co) + events * (i in event_rows) for i, co in enumerate(expected)
    )
    content = preamble + "".join(rows) + trailer
    for columns in ((), ["co"]):
        table, messages = read_with_warnings(read_text, content, columns)
        assert table["co"].tolist() == expected
        is_reported = bool(events or trailer)
        assert sum("left out" in message for message in messages) == is_reported


@pytest.mark.parametrize("x", ["", "1,000000"])
def test_repeated_segment_headers_are_left_out(read_text, x):
    rows = f"{x}\t0,250000\t1,5\tfirst\n" + f"{x}\t0,750000\t2,5\n" * 2
    content = "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\n"
    with pytest.warns(UserWarning, match=r"left out: 18-27\."):
        table = read_text(content + SEGMENT.format(10) + rows + SEGMENT.format(13) + rows)
    assert table["co"].tolist() == [0.25, 0.75, 0.75] * 2


def test_a_spectrum_without_a_header_keeps_its_dark_first_pixel(read_text):
    rows = "".join(f"{339.5 + 0.4 * index:.1f}\t{1500 + index % 3}\n" for index in range(1, 30))
    with pytest.warns(UserWarning, match="they are numbered"):
        table = read_text("User: Ann\n>>>>>Begin Spectral Data<<<<<\n339.5\t0\n" + rows)
    assert (len(table), table.iloc[0].tolist()) == (30, [339.5, 0])


def test_one_warning_lists_the_omitted_lines():
    _, messages = read_with_warnings(gj.read_table, EXPORTS / "event_lines_short.txt", "CO2")
    assert [message.rpartition("left out: ")[2] for message in messages] == ["5-7, 11."]


def test_repeated_names_get_suffixes():
    table = gj.read_table(EXPORTS / "duplicate_names.txt", ["Residual.1", "CH4"])
    assert table.iloc[0].tolist() == [0.004, 1.95]


def test_requested_names_select_the_smaller_of_two_tables(read_text):
    content = "gas,span,zero\n1,2.5,3\n2,4.5,1\n\nt,a\n" + "7,8.5\n" * 20
    assert read_with_warnings(read_text, content)[0].shape == (20, 2)
    assert read_with_warnings(read_text, content, "span")[0]["span"].tolist() == [2.5, 4.5]


def test_a_changed_unit_in_a_monitor_log_is_reported(read_text):
    with pytest.warns(UserWarning, match="line 3: '2 ppb' is text"):
        read_text("co: 1 ppm\nco: 3 ppm\nco: 2 ppb\n")


@pytest.mark.parametrize("row_count", [2, 9000])
def test_stray_quotes_lose_no_row_and_quoted_line_breaks_add_none(read_text, row_count):
    above = "note,co,a\n" + "air,0,1.5\n" * row_count
    assert read_text(above + '",1,2\nx,2,3\n",3,4\n')["co"].tolist()[row_count:] == [1, 2, 3]
    table = read_text(above + '"door\nopen",1,2\n')
    assert table["note"].tolist()[row_count:] == ["door\nopen"]


@pytest.mark.parametrize("row_count", [2, 9000])
def test_a_commented_row_is_left_out(read_text, row_count):
    with pytest.warns(UserWarning, match=f"left out: {row_count + 2}"):
        table = read_text("t,co\n" + "10:00:00,1.5\n" * row_count + "# 10:00:01,99\n")
    assert table["co"].tolist() == [1.5] * row_count


def test_the_command_line_reads_a_date_and_a_time_column():
    path = EXPORTS / "duplicate_names.txt"
    table = Reader().read_standards(path, (["CO2"], ["CH4"]), "Date,Time", None)
    assert table.iloc[1].tolist() == [416.5, 2.95, pd.Timestamp("2026-02-14"), "10:00:01"]
