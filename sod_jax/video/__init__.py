"""Reading and writing what moves: videos, animated pictures, and folders of frames."""
