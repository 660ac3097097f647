"""What any release offered keeps working. These tests use the public surface alone, and allow more.

released/ has a folder for each release, named for its commit, so pinning one adds only data:

- surface.json: what its user docs show. `ops` are the results of reducing 3 and 6.
- the files that it wrote, which are never written again. tuning.json is its `tune --show --json`.
- contents.json: what those of the files that pycoll reads must be found to hold.
"""
