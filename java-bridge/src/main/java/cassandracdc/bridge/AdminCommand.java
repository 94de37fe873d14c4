package cassandracdc.bridge;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.pulsar.admin.cli.extensions.CommandExecutionContext;
import org.apache.pulsar.admin.cli.extensions.CustomCommand;
import org.apache.pulsar.admin.cli.extensions.ParameterDescriptor;
import org.apache.pulsar.admin.cli.extensions.ParameterType;

/** One subcommand of a plugin. The plugin checks the flags, so the host takes every value as optional text. */
final class AdminCommand implements CustomCommand {
    private final String plugin;
    private final Description command;

    AdminCommand(String plugin, Description command) {
        this.plugin = plugin;
        this.command = command;
    }

    @Override
    public String name() {
        return command.name();
    }

    @Override
    public String description() {
        return command.help;
    }

    @Override
    public List<ParameterDescriptor> parameters() {
        return command.children.stream()
                .map(flag -> ParameterDescriptor.builder()
                        .names(Arrays.asList(flag.names))
                        .description(flag.help)
                        .type(isSwitch(flag) ? ParameterType.BOOLEAN_FLAG : ParameterType.STRING)
                        .build())
                .collect(Collectors.toList());
    }

    /**
     * The host has no kind of flag whose value is optional, and it reports a switch with {@code =false} as absent. So
     * the JVM's own command line decides which kind is declared. Where that does not show the flag, as in pulsar-shell,
     * a flag whose {@code false} has a meaning must be given its value.
     */
    private static boolean isSwitch(Description flag) {
        if (!flag.kind.equals("switch") && !flag.kind.equals("boolean")) {
            return false;
        }
        String line = System.getProperty("sun.java.command", "") + " ";
        boolean hasValue = Pattern.compile(Pattern.quote(" " + flag.name()) + "(=| [^-])").matcher(line).find();
        return !hasValue && (flag.kind.equals("switch") || line.contains(" " + flag.name() + " "));
    }

    /** Fails by throwing: the host ignores the result, and would exit 0. */
    @Override
    public boolean execute(Map<String, Object> parameters, CommandExecutionContext context) {
        Map<String, String> given = new TreeMap<>();
        parameters.forEach((name, value) -> {
            if (value != null && !Boolean.FALSE.equals(value)) {
                given.put(name, value.toString());
            }
        });
        Properties configuration = context.getConfiguration();
        Map<String, String> clientConf = new TreeMap<>();
        configuration.stringPropertyNames().forEach(name -> clientConf.put(name, configuration.getProperty(name)));
        try (StopSignals signals = new StopSignals()) {
            new Call(plugin, signals::received).run(Collections.singletonList(name()), given, clientConf);
        }
        return true;
    }
}
