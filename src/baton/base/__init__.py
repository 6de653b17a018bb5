"""What every layer needs: dtypes, source spans, diagnostics, IR nodes and the rewrite driver."""
