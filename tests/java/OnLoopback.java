import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

/**
 * Runs a main class with loopback in place of the wildcard address. Pulsar 2.10 has no setting that keeps its ZooKeeper
 * off the other interfaces. Needs Java 17, IPv4 and java.base/java.net opened. Usage: OnLoopback CLASS ARGUMENT...
 */
public final class OnLoopback {
    private OnLoopback() {}

    public static void main(String[] args) throws Exception {
        Object addresses = opened(InetAddress.class, "impl").get(null);
        opened(addresses.getClass(), "anyLocalAddress").set(addresses, InetAddress.getLoopbackAddress());
        Class.forName(args[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(args, 1, args.length));
    }

    private static Field opened(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
