"""Run mpi4py's whole test suite, and write each rank's verdicts: mpi4py_verdicts.py TESTS FOLDER"""

import importlib
import sys
import unittest
from pathlib import Path

tests, folder = sys.argv[1:]
sys.path.insert(0, tests)


class Runner(unittest.TextTestRunner):
    def run(self, test: unittest.TestSuite | unittest.TestCase) -> unittest.TestResult:
        from mpi4py import MPI

        result, kinds = super().run(test), ("failures", "errors", "skipped")
        lines = sorted(f"{case.id()} {kind}" for kind in kinds for case, _ in getattr(result, kind))
        text = "\n".join([f"{result.testsRun} tests", *lines, ""])
        Path(folder, f"{MPI.COMM_WORLD.rank}.txt").write_text(text)
        return unittest.TestResult()  # a failure's status would end the job under the other ranks


program = importlib.import_module("main").TestProgram
program(module=None, argv=["main.py", "-q", "--no-builddir"], testRunner=Runner)
