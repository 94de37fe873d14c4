package cassandracdc.bridge;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Locale;
import java.util.function.Consumer;

/** Picks this platform's libraries from the archive. */
final class NativeLibraries {
    private static final String FOLDER_PROPERTY = "cassandra.cdc.tmpdir";
    private static final String FOLDER_VARIABLE = "CASSANDRA_CDC_TMPDIR";

    private NativeLibraries() {}

    /**
     * Hands {@code loader} a copy of a library in a private folder, and removes it afterwards.
     * A JVM ties a library's path to one class loader, and pulsar-shell makes several, so copies are never shared.
     */
    static void withCopy(String name, Consumer<Path> loader) {
        String fileName = System.mapLibraryName(name.replace('-', '_'));
        String platform = platform();
        Path parent = Paths.get(temporaryFolder()).toAbsolutePath();
        String advice = ". If " + parent + " is missing, full, read-only or mounted noexec, name another folder in "
                + FOLDER_VARIABLE + " or -D" + FOLDER_PROPERTY;
        try (InputStream library = NativeLibraries.class.getResourceAsStream("native/" + platform + "/" + fileName)) {
            if (library == null) {
                throw new Failure("this package has no " + name + " library for " + platform
                        + ": use a release's package, or run `cargo xtask package` on this platform");
            }
            Path folder = Files.createTempDirectory(parent, "cassandra-cdc-");
            Path file = folder.resolve(fileName);
            try {
                Files.copy(library, file);
                loader.accept(file);
            } finally {
                // The mapping outlives the file. Where the file cannot go yet, as on NFS, it stays behind.
                file.toFile().delete();
                folder.toFile().delete();
            }
        } catch (IOException e) {
            throw new Failure("cannot unpack the " + name + " library: " + e + advice);
        } catch (UnsatisfiedLinkError e) {
            throw new Failure("cannot load the " + name + " library: " + e.getMessage() + advice);
        }
    }

    private static String temporaryFolder() {
        String folder = System.getProperty(FOLDER_PROPERTY, System.getenv(FOLDER_VARIABLE));
        return folder == null || folder.isEmpty() ? System.getProperty("java.io.tmpdir") : folder;
    }

    /** The same names as in xtask's {@code Platform}, such as {@code linux-x86_64-musl}. */
    private static String platform() {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT).replace("mac os x", "macos");
        String processor = System.getProperty("os.arch").replace("amd64", "x86_64");
        return system + "-" + processor + (system.equals("linux") && runsOnMusl() ? "-musl" : "");
    }

    /** What counts is the C library of this JVM: a machine may have both. */
    private static boolean runsOnMusl() {
        try {
            return Files.readAllLines(Paths.get("/proc/self/maps"), StandardCharsets.ISO_8859_1).stream()
                    .anyMatch(line -> line.contains("/ld-musl-") || line.endsWith("-linux-musl/libc.so"));
        } catch (IOException e) {
            return false;
        }
    }
}
