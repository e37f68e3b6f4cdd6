"""From merged results to statistics, figures and a page."""

PAGE_NAME = "report.html"
