"""Review by native speakers: choosing clips, the page, the file of decisions, and its replay."""
