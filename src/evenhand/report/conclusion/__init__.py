"""From a run folder to its one conclusion."""

from evenhand.report.conclusion.audit import conclude_audit
from evenhand.report.conclusion.change import conclude_change
from evenhand.results.conclusion import Conclusion
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord


def conclusion_of(folder: RunFolder) -> Conclusion:
    """The stored conclusion, or else the one that the folder's figures give."""
    record = folder.record()
    if record.status != "finished":
        what = "This run failed." if record.status == "failed" else "This run has not finished."
        gate = "cannot tell" if record.config.get("gate") else None
        return Conclusion.model_validate({"verdict": "unfinished", "gate": gate, "what": what})
    return record.conclusion or conclude(folder, record)


def conclude(folder: RunFolder, record: RunRecord) -> Conclusion:
    """Conclude about the last stage against the base, or about the base if there is no other stage."""
    if not record.stages:
        return Conclusion(verdict="void", what="Nothing was measured.")
    return conclude_change(folder, record) if record.stages[1:] else conclude_audit(folder, record)
