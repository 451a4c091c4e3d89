"""The frozen answer at one moment: solving for it, projecting with it, showing it."""
