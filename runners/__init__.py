"""Many runs: suites, packing onto devices, cluster back ends and status."""
