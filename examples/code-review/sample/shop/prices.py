"""Nothing is wrong here, though a search for eval( or shell=True would say so."""


def with_tax(cents, percent=20):
    return cents + cents * percent // 100
