"""Reads the report of the diagnose plugin."""


def diagnose(cuhost, scenario):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return cuhost.replay("run.scenario", "--plugin", "diagnose")


def findings(report, severity):
    """The first finding with each code, in their order. Its `evidence` maps names to values."""
    by_code = {}
    for finding in report.plugin("diagnose")["findings"]:
        if finding["severity"] == severity:
            evidence = {entry["name"]: entry["value"] for entry in finding["evidence"]}
            by_code.setdefault(finding["code"], finding | {"evidence": evidence})
    return by_code
