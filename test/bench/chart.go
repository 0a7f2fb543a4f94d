package main

import (
	"fmt"
	"strings"
)

const (
	chartWidth, chartTop, rowHeight = 720, 44, 26
	// A bar starts at x = barStart. Its length is barUnit if the row exactly meets its target, and at most
	// maxBarUnits times that.
	barStart, barUnit, maxBarUnits = 170, 190.0, 2.0
)

// renderChart returns an SVG bar chart of the margin of each row that has a nonzero target. A longer bar is always
// better.
func renderChart(rows []Row) string {
	var bars strings.Builder
	y := chartTop
	for _, row := range rows {
		t, ok := targets[row.Name]
		if !ok || t.bound == 0 {
			continue
		}
		margin, color := t.computeMargin(row), "#2a7f62"
		if margin < 1 {
			color = "#c2571a"
		}
		length := barUnit * min(margin, maxBarUnits)
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barStart-10, y+13, row.Name)
		fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/>`, barStart, y, length, color)
		fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%.3g; %s</text>`+"\n", barStart+max(length, barUnit)+8, y+13, t.computeValue(row), t)
		y += rowHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[3]s<path d="M%.0[4]f 30V%[5]d" stroke="#222" stroke-dasharray="4 3"/>
<text x="%.0[4]f" y="22" text-anchor="middle">target (longer is better)</text>
</svg>
`, chartWidth, y+12, &bars, barStart+barUnit, y)
}
