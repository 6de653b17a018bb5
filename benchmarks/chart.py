"""The suite's result as a bar chart in SVG."""

from html import escape

_LEFT, _UNIT, _ROW = 110, 240, 28


def chart(leads: dict[str, float]) -> str:
    width, bottom = _LEFT + round(_UNIT * max(*leads.values(), 1.5)) + 70, 44 + _ROW * len(leads)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Speed-up over the faster of ONNX Runtime and OpenVINO</text>',
    ]
    for row, (name, lead) in enumerate(leads.items()):
        top, length = 44 + _ROW * row, round(_UNIT * lead)
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="19" fill="#3572b0"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 14}">{lead:.2f}</text>',
        ]
    parts += [
        f'<path d="M{_LEFT + _UNIT} 38V{bottom}" stroke="#24292f" stroke-dasharray="4 3"/>',
        f'<text x="{_LEFT + _UNIT}" y="{bottom + 16}" text-anchor="middle">as fast as the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
