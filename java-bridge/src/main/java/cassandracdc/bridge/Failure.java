package cassandracdc.bridge;

/** An error for the user. It has no stack trace, so a host that prints one prints a single message. */
final class Failure extends RuntimeException {
    static final int DONE_WITH_ERRORS = 1;
    static final int USAGE = 2;
    private static final long serialVersionUID = 1L;
    private static final int FATAL = 3;

    final int exitCode;

    Failure(String message) {
        this(FATAL, message);
    }

    Failure(int exitCode, String message) {
        super("error: " + message, null, false, false);
        this.exitCode = exitCode;
    }

    @Override
    public String toString() {
        return getMessage();
    }
}
