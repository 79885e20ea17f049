from pathlib import Path


def double(n):
    return 2 * n


def words():
    return Path(__file__).with_name("words.txt").read_text().split()
