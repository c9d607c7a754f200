"""The source of the smallest strategy. Tests append to its class."""

RULE = "import lookback\nclass Rule(lookback.Strategy):\n    def select(self, pool, n): return range(n)\n"
