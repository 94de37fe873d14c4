package cassandracdc.bridge;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** {@code java -jar}. A command line that names no command runs the tool's first, as DataStax's jar has only that. */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        Description tool = Description.ofPackedTool();
        List<String> arguments = new ArrayList<>(Arrays.asList(args));
        if (args.length == 0 || tool.children.stream().noneMatch(command -> command.name().equals(args[0]))) {
            arguments.add(0, tool.children.get(0).name());
        }
        try (StopSignals signals = new StopSignals()) {
            new Call(tool.kind, signals::received).run(arguments);
        } catch (Failure failure) {
            System.err.println(failure.getMessage());
            System.exit(failure.exitCode);
        }
    }
}
