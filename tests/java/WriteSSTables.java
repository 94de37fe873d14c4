import java.io.BufferedReader;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Date;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;

/**
 * Cassandra's own SSTable writer behind the cheapest parser that the benchmark's files allow: the time to beat.
 *
 * <p>Arguments: the CREATE TABLE of bench.t, the CSV file, the output folder, and the type of each column.
 */
public final class WriteSSTables {
    /** Faster than 32 and 256 MiB. */
    private static final int SSTABLE_MIB = 4;

    private WriteSSTables() {}

    public static void main(String[] arguments) throws Exception {
        String[] types = Arrays.copyOfRange(arguments, 3, arguments.length);
        File folder = Files.createDirectories(Path.of(arguments[2], "bench", "t")).toFile();
        long rows = 0;
        try (BufferedReader in = Files.newBufferedReader(Path.of(arguments[1]))) {
            String columns = in.readLine().replace(';', ',');
            String insert = "INSERT INTO bench.t (" + columns + ") VALUES (?" + ",?".repeat(types.length - 1) + ")";
            try (CQLSSTableWriter writer = CQLSSTableWriter.builder().inDirectory(folder.getPath())
                    .forTable(arguments[0]).using(insert).withMaxSSTableSizeInMiB(SSTABLE_MIB).build()) {
                for (String line; (line = in.readLine()) != null; rows++) {
                    String[] fields = line.split(";");
                    Object[] values = new Object[types.length];
                    Arrays.setAll(values, index -> parse(types[index], fields[index]));
                    writer.addRow(values);
                }
            }
        }
        System.out.println("Wrote " + rows + " rows");
        System.exit(0);
    }

    private static Object parse(String type, String text) {
        return switch (type) {
            case "uuid" -> UUID.fromString(text);
            case "int" -> Integer.valueOf(text);
            case "bigint" -> Long.valueOf(text);
            case "double" -> Double.valueOf(text);
            case "text" -> text;
            case "timestamp" -> timestamp(text);
            case "list<int>" -> list(text);
            case "set<text>" -> new HashSet<>(Arrays.asList(inner(text).replace("'", "").split(",")));
            case "map<text,int>" -> map(text);
            default -> throw new IllegalArgumentException(type);
        };
    }

    private static List<Integer> list(String text) {
        List<Integer> list = new ArrayList<>();
        for (String element : inner(text).split(",")) {
            list.add(Integer.valueOf(element));
        }
        return list;
    }

    private static Map<String, Integer> map(String text) {
        Map<String, Integer> map = new HashMap<>();
        for (String entry : inner(text).split(",")) {
            int colon = entry.indexOf(':');
            map.put(entry.substring(1, colon - 1), digits(entry, colon + 1, entry.length()));
        }
        return map;
    }

    private static String inner(String collection) {
        return collection.substring(1, collection.length() - 1);
    }

    private static Date timestamp(String iso) {
        long day = LocalDate.of(digits(iso, 0, 4), digits(iso, 5, 7), digits(iso, 8, 10)).toEpochDay();
        long second = ((day * 24 + digits(iso, 11, 13)) * 60 + digits(iso, 14, 16)) * 60 + digits(iso, 17, 19);
        return new Date(second * 1000 + digits(iso, 20, 23));
    }

    private static int digits(String text, int start, int end) {
        return Integer.parseInt(text, start, end, 10);
    }
}
