"""`python -m stream_pca` is the `stream-pca` command."""

from stream_pca.cli import main

if __name__ == "__main__":
    main()
