"""Schedules: background turns that the timer starts, for the app, for callers, and for the model's reminders."""
