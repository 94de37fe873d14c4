package cassandracdc.bridge;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.Collectors;

/** A user's command line, with the tool's name first, and the lines that its shards and steps run. */
final class ShardedCommand {
    private static final String SHARD = "--shard";
    private static final String STEP = "--step";
    private static final List<String> ONLY_PRINTS = Arrays.asList("-h", "--help", "-v", "-V", "--version", "--dry-run");

    private final Description tool;
    /** The tool itself, if the line names no subcommand. */
    private final Description command;
    private final List<String> arguments;

    ShardedCommand(List<String> line) {
        List<Description> tools = Description.ofPackedTools();
        tool = tools.stream().filter(packed -> line.indexOf(packed.name()) == 0).findFirst().orElseThrow(
                () -> new Failure(Failure.USAGE, "name a tool after the jar: "
                        + tools.stream().map(Description::name).collect(Collectors.joining(", "))));
        arguments = line.subList(1, line.size());
        command = arguments.stream()
                .flatMap(word -> tool.children.stream().filter(child -> child.isCommand() && child.name().equals(word)))
                .findFirst()
                .orElse(tool);
        if (isSplit()) {
            refuseWhatTasksCannotDo();
        }
    }

    String plugin() {
        return tool.kind;
    }

    /** Holds none of the user's text, which may be secret. */
    String title() {
        return command == tool ? tool.name() : tool.name() + " " + command.name();
    }

    boolean isSplit() {
        return takes(SHARD) && Collections.disjoint(arguments, ONLY_PRINTS);
    }

    boolean hasSteps() {
        return takes(STEP);
    }

    List<String> whole() {
        return arguments;
    }

    List<String> shard(int index, int count) {
        return with(SHARD, index + "/" + count);
    }

    List<String> step(String name, int count) {
        return with(STEP, name, SHARD, "0/" + count);
    }

    /** The flags go first, since after a {@code --} they would be values. */
    private List<String> with(String... flags) {
        List<String> line = new ArrayList<>(arguments);
        line.addAll(command == tool ? 0 : line.indexOf(command.name()) + 1, Arrays.asList(flags));
        return line;
    }

    private boolean takes(String flag) {
        return command.children.stream().anyMatch(child -> child.name().equals(flag));
    }

    private void refuseWhatTasksCannotDo() {
        if (!valuesOf(SHARD).isEmpty() || !valuesOf(STEP).isEmpty()) {
            throw new Failure(Failure.USAGE,
                    "the job sets --shard and --step itself; give --conf " + SparkJob.SHARDS + "=N before the jar");
        }
        if (arguments.contains("-")) {
            throw new Failure(Failure.USAGE, "tasks have no standard input; if - is a flag's value, write --flag=-");
        }
        // Output under an executor's own folder would be deleted with it.
        command.children.stream().filter(Description::isPath).flatMap(flag -> Arrays.stream(flag.names)).forEach(name -> {
            if (valuesOf(name).stream().anyMatch(path -> !path.startsWith("/"))) {
                throw new Failure(Failure.USAGE, name + " needs an absolute path that every executor can reach");
            }
        });
    }

    /** From {@code --name value}, {@code --name=value} and {@code -nvalue}. */
    private List<String> valuesOf(String name) {
        List<String> values = new ArrayList<>();
        for (int index = 0; index < arguments.size(); index++) {
            String word = arguments.get(index);
            if (word.equals(name) && index + 1 < arguments.size()) {
                values.add(arguments.get(index + 1));
            } else if (word.startsWith(name + "=") || name.length() == 2 && word.startsWith(name)) {
                values.add(word.substring(name.length()).replaceFirst("^=", ""));
            }
        }
        return values;
    }
}
