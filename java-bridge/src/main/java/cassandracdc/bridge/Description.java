package cassandracdc.bridge;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/**
 * What the plugin said of itself when it was packed, so that listing its commands loads no native code.
 *
 * <p>The resource has one entry a line: depth, kind, names and help, between tabs. A tool holds commands, which hold
 * flags, or else just flags. It is written and read by the same release.
 */
final class Description {
    /**
     * For a tool this is its plugin's name, and for a command it is {@code command}. A flag is a {@code switch}, a
     * {@code boolean}, a {@code path} or a {@code value}.
     */
    final String kind;
    final String[] names;
    final String help;
    final List<Description> children = new ArrayList<>();

    private Description(String[] fields) {
        kind = fields[1];
        names = fields[2].split(" ");
        help = fields[3];
    }

    static Description ofPackedTool() {
        return ofPackedTools().get(0);
    }

    static List<Description> ofPackedTools() {
        List<Description> tools = new ArrayList<>();
        List<Description> path = new ArrayList<>();
        try (BufferedReader lines = new BufferedReader(
                new InputStreamReader(Description.class.getResourceAsStream("tool.tsv"), StandardCharsets.UTF_8))) {
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                String[] fields = line.split("\t", -1);
                int depth = Integer.parseInt(fields[0]);
                Description entry = new Description(fields);
                path.subList(depth, path.size()).clear();
                path.add(entry);
                (depth == 0 ? tools : path.get(depth - 1).children).add(entry);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return tools;
    }

    String name() {
        return names[0];
    }

    boolean isCommand() {
        return kind.equals("command");
    }

    boolean isPath() {
        return kind.equals("path");
    }
}
