"""The pieces that graphs are made of. Each function that a module here lists in MOTIFS writes one."""

from fuzz.motifs import arithmetic, control_flow, exports, formulas, layers, layout, newer, selections

MOTIFS = {
    motif.__name__: motif
    for module in (arithmetic, control_flow, exports, formulas, layers, layout, newer, selections)
    for motif in module.MOTIFS
}
