package cassandracdc.bridge;

import java.nio.file.Path;
import java.util.HashSet;
import java.util.Set;

/** The native methods, and the loading of libraries on first use. */
final class Shim {
    private static final String SHIM = "host-shim";
    private static final Set<String> LOADED = new HashSet<>();

    private Shim() {}

    /** Loads the shim and the named plugin, unless this class loader has them already. */
    static synchronized void require(String plugin) {
        if (!LOADED.contains(SHIM)) {
            NativeLibraries.withCopy(SHIM, file -> System.load(file.toString()));
            LOADED.add(SHIM);
        }
        if (!LOADED.contains(plugin)) {
            NativeLibraries.withCopy(plugin, file -> loadPlugin(plugin, file));
            LOADED.add(plugin);
        }
    }

    private static void loadPlugin(String plugin, Path file) {
        String problem = load(plugin, file.toString());
        if (problem != null) {
            throw new UnsatisfiedLinkError(problem);
        }
    }

    /** Returns null, or why the library cannot be loaded. */
    private static native String load(String plugin, String path);

    /** Blocks until the tool has ended. {@code flags} and {@code clientConf} hold names and values in turn. */
    static native void run(String plugin, String[] arguments, String[] flags, String[] clientConf, Call call);
}
