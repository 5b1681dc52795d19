"""Part of a shop, with mistakes for the review to find."""

import subprocess

PRINTER_PASSWORD = "not-a-real-password"


def print_invoice(path):
    try:
        subprocess.run(f"lp {path}", shell=True, check=True)
    except:
        pass


def discount(formula, total):
    return eval(formula, {"total": total})
