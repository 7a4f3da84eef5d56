"""How far a build can be trusted, in one line and three answers. Every rendering starts from these."""

from dataclasses import dataclass
from typing import Literal

from trtbuild.outcome import STAGES, Json
from trtbuild.records import Shown, is_done

State = Literal["passed", "open", "failed"]


@dataclass(frozen=True)
class Check:
    title: str
    state: State
    answer: str
    evidence: str


@dataclass(frozen=True)
class Verdict:
    """`state` is "passed" only if every check is: what was skipped leaves it "open"."""

    state: State
    headline: str
    checks: list[Check]


def stage(report: Shown, name: str) -> Json:
    found: Json = report["stages"].get(name) or {"status": "skipped"}
    return found


def outcome_of(report: Shown, name: str) -> str:
    record = stage(report, name)
    return str(record.get("reason") or record.get("summary") or "")


def judge(report: Shown) -> Verdict:
    graph, sizes, engine = checks = [_graph(report), _sizes(report), _engine(report)]
    if report["status"] == "failed":
        failed = [name for name in STAGES if stage(report, name)["status"] == "failed"]
        return Verdict("failed", f"Failed at {failed[0]}" if failed else "Failed", checks)
    if not is_done(report, "engine"):
        reached = [name for name in STAGES if is_done(report, name)]
        stopped = f"Stopped after {reached[-1]}" if reached else "Stopped"
        return Verdict("open", f"{stopped}: graph {graph.answer}, no engine yet", checks)
    parts = ["Engine built", f"graph {graph.answer}", f"engine {engine.answer}"]
    if sizes.state != "passed":
        parts.insert(2, f"sizes {sizes.answer}")
    passed = all(check.state == "passed" for check in checks)
    return Verdict("passed" if passed else "open", ", ".join(parts), checks)


def _graph(report: Shown) -> Check:
    title, evidence = "Does the graph match the source?", outcome_of(report, "verify")
    if stage(report, "verify")["status"] == "failed":
        return Check(title, "failed", "failed verification", evidence)
    if is_done(report, "verify") and stage(report, "verify").get("unchecked"):
        return Check(title, "open", "only partly verified", evidence)
    if is_done(report, "verify"):
        return Check(title, "passed", "verified", evidence)
    return Check(title, "open", "not verified", evidence)


def _sizes(report: Shown) -> Check:
    title, evidence = "Is it known which sizes run?", outcome_of(report, "shapes")
    shapes = stage(report, "shapes")
    if shapes["status"] == "failed":
        return Check(title, "failed", "ruled out", evidence)
    if is_done(report, "shapes") and shapes.get("proved"):
        return Check(title, "passed", "proved", evidence)
    return Check(title, "open", "not proved", evidence)


def _engine(report: Shown) -> Check:
    title, evidence = "Has the engine run on a GPU?", outcome_of(report, "benchmark")
    if not is_done(report, "engine"):
        state: State = "failed" if stage(report, "engine")["status"] == "failed" else "open"
        return Check(title, state, "not built", outcome_of(report, "engine"))
    if stage(report, "benchmark")["status"] == "failed":
        ran = (report.get("error") or {}).get("exit_status") != 3
        return Check(title, "failed", "failed its check" if ran else "not run", evidence)
    if is_done(report, "benchmark"):
        return Check(title, "passed", f"checked on {device(report)}", evidence)
    return Check(title, "open", "not run", evidence.removeprefix("engine not run: "))


def device(report: Shown) -> str:
    known = stage(report, "benchmark").get("device") or "a GPU"
    return str(known.get("name", "a GPU") if isinstance(known, dict) else known)
