"""What runs on another machine between its connection and the child process: Python 3.8 and its standard library."""
