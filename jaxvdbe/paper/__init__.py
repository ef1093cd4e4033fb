"""The reproduction of Tokic and Palm (2011), "Value-Difference Based Exploration"."""
