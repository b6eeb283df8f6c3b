"""The page in headless Chromium, by real keys, clicks and taps. One browser serves them all."""
