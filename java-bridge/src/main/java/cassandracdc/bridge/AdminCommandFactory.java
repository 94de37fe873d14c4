package cassandracdc.bridge;

import java.util.Collections;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.pulsar.admin.cli.extensions.CommandExecutionContext;
import org.apache.pulsar.admin.cli.extensions.CustomCommand;
import org.apache.pulsar.admin.cli.extensions.CustomCommandFactory;
import org.apache.pulsar.admin.cli.extensions.CustomCommandGroup;

/** Offers the packed tool to pulsar-admin. This runs on every pulsar-admin call, so it loads no native code. */
public final class AdminCommandFactory implements CustomCommandFactory, CustomCommandGroup {
    private final Description tool = Description.ofPackedTool();

    @Override
    public List<CustomCommandGroup> commandGroups(CommandExecutionContext context) {
        return Collections.singletonList(this);
    }

    @Override
    public String name() {
        return tool.name();
    }

    @Override
    public String description() {
        return tool.help;
    }

    @Override
    public List<CustomCommand> commands(CommandExecutionContext context) {
        return tool.children.stream().map(command -> new AdminCommand(tool.kind, command)).collect(Collectors.toList());
    }
}
